//! The command line. The doc comments of the arguments are the text of `--help`.

use std::path::PathBuf;

use clap::{ArgMatches, Parser, Subcommand};

use crate::output::Format;

/// The least that `--memory-limit` takes.
const MIN_MEMORY_BYTES: u64 = 1 << 20;

const EXAMPLES: &str = "Examples:
  mct                                           start the prompt
  mct -f job.sql --hivevar day=20240131         run a script
  mct --format csv -c 'SELECT * FROM events'    export rows
  mct --warehouse s3://bucket/mct scheduler     run scheduled refreshes

Stores are configured by their usual variables, such as AWS_ACCESS_KEY_ID. \
RUST_LOG=debug logs to stderr.";

/// SQL over folders of millions of small files
#[derive(Debug, Parser)]
#[command(name = "mct", version, after_help = EXAMPLES)]
pub struct Arguments {
    /// Where table definitions and caches are kept
    #[arg(
        long,
        global = true,
        env = "MCT_WAREHOUSE",
        hide_env_values = true,
        default_value = "./mct-warehouse",
        value_name = "DIR_OR_URL"
    )]
    pub warehouse: String,

    /// Run these statements and exit
    #[arg(
        short = 'c',
        long = "command",
        value_name = "SQL",
        allow_hyphen_values = true
    )]
    commands: Vec<String>,

    /// Run this script and exit
    #[arg(short = 'f', long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// How rows are printed
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,

    /// Give ${hivevar:NAME} a value
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable)]
    pub hivevar: Vec<(String, String)>,

    /// Spill to disk, or fail, rather than use more memory than this, such as 4G
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_memory_limit)]
    pub memory_limit: Option<usize>,

    /// Spread queries over these workers. Their shared secret is read from MCT_WORKER_SECRET
    #[cfg(feature = "distributed")]
    #[arg(long, value_name = "HOST:PORT,..", value_delimiter = ',')]
    pub workers: Vec<String>,

    /// Reach workers by TLS, and trust the certificates that this authority signed
    #[cfg(feature = "distributed")]
    #[arg(long, global = true, value_name = "PEM_FILE")]
    pub tls_ca: Option<PathBuf>,

    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run the warehouse's scheduled refreshes until stopped
    Scheduler {
        /// Serve Prometheus metrics at this address
        #[arg(long, value_name = "HOST:PORT")]
        metrics: Option<String>,
    },
    /// Run parts of other processes' queries
    #[cfg(feature = "distributed")]
    Worker(WorkerArguments),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[cfg(feature = "distributed")]
#[derive(Debug, clap::Args)]
pub struct WorkerArguments {
    /// The address to serve at. Any but loopback needs a shared secret in MCT_WORKER_SECRET
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: String,

    /// Serve TLS with this certificate
    #[arg(long, value_name = "PEM_FILE", requires_all = ["tls_key", "tls_ca"])]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's key
    #[arg(long, value_name = "PEM_FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

fn parse_variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("write NAME=VALUE")
}

fn parse_memory_limit(text: &str) -> Result<usize, &'static str> {
    const EXPECTED: &str = "write a size of at least 1M, such as 512M or 4G";
    match parse_size::Config::new().with_binary().parse_size(text) {
        Ok(bytes) if bytes >= MIN_MEMORY_BYTES => bytes.try_into().map_err(|_| EXPECTED),
        _ => Err(EXPECTED),
    }
}

/// Statements to run.
#[derive(Debug)]
pub enum Script {
    Text(String),
    File(PathBuf),
}

impl Script {
    /// `-c` and `-f` run in the order in which they were given.
    pub fn in_order(matches: &ArgMatches) -> Vec<Self> {
        let places = |id| matches.indices_of(id).into_iter().flatten();
        let texts = matches.get_many::<String>("commands").into_iter().flatten();
        let files = matches.get_many::<PathBuf>("files").into_iter().flatten();
        let mut all = Vec::new();
        for (place, text) in places("commands").zip(texts) {
            all.push((place, Self::Text(text.clone())));
        }
        for (place, file) in places("files").zip(files) {
            all.push((place, Self::File(file.clone())));
        }
        all.sort_by_key(|(place, _)| *place);
        all.into_iter().map(|(_, script)| script).collect()
    }
}
