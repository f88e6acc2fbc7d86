//! The task hub in many simulated processes, under faults.

mod audit;
mod orders;
mod races;
mod scenarios;
mod shop;
mod simulation;
mod storm;
mod wire;
mod world;
