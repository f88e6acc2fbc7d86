//! Generated workflows on a simulated hub, judged by a reference interpreter.

mod broken;
mod client;
mod facts;
mod flaw;
mod generator;
mod interpreter;
mod program;
mod runner;
mod simulation;
mod stage;
#[path = "../faults/storm.rs"]
mod storm;
#[allow(dead_code, reason = "shared with the tests of faults")]
#[path = "../faults/wire.rs"]
mod wire;
#[allow(dead_code, reason = "shared with the tests of faults")]
#[path = "../faults/world.rs"]
mod world;
