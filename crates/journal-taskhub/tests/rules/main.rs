//! What a workflow and its operator may rely on.

mod aids;
mod answers;
mod blocking;
mod cancellation;
mod children;
mod combinators;
mod cost;
mod events;
mod index;
mod limits;
mod locks;
mod operator;
mod patches;
mod peers;
mod races;
mod retries;
mod rewind;
mod runs;
mod site;
mod telemetry;
mod typed;
