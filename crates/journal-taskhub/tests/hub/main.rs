//! The task hub through its public API.

mod bursts;
mod entities;
mod faults;
mod instances;
mod parked;
mod payloads;
mod purging;
mod remote_work;
mod rig;
mod workers;
