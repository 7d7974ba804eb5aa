fn main() -> std::process::ExitCode {
    sql_cli::main()
}
