fn main() -> std::process::ExitCode {
    joinagent::control_main()
}
