//! The task hub's long tests: `cargo xtask integration hub-long`.

mod fan_out;
mod memory;

use tokio::sync::Mutex;

/// One test at a time, as one measures the process and the others strain the emulator.
static ALONE: Mutex<()> = Mutex::const_new(());
