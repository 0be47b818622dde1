//! Tells the crate when it is built for AddressSanitizer, which stable `cfg` cannot ask.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_SANITIZE").is_ok_and(|list| list.contains("address")) {
        println!("cargo::rustc-cfg=stowage_asan");
    }
}
