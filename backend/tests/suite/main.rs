//! Tests of the backend against the reference evaluator, and the trace fuzzer.

mod edit;
mod fuzz;
mod generate;
mod guest;
mod native;
mod proofs;
mod resops;
mod runtime;
