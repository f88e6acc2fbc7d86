//! Hubs that the first release stored in mid-flight, which every later one must finish.
//!
//! Only that release can write the fixtures, so they are never written again.

mod catalogue;
mod first;
mod generated;
mod handmade;
mod stored;
#[allow(dead_code, reason = "shared with the tests of faults")]
#[path = "../faults/wire.rs"]
mod wire;
#[allow(dead_code, reason = "shared with the tests of faults")]
#[path = "../faults/world.rs"]
mod world;

#[allow(dead_code, reason = "shared with the tests of the model")]
#[path = "../model"]
mod model {
    mod client;
    pub(crate) mod facts;
    mod flaw;
    mod generator;
    pub(crate) mod interpreter;
    pub(crate) mod program;
    pub(crate) mod runner;
    pub(crate) mod stage;
}
