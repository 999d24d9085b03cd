// Parsing a report makes many small allocations, and glibc's malloc is slow at them once there are threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    joinagent::control_main()
}
