fn main() -> std::process::ExitCode {
    corvid::main()
}
