//! Slow S3, and many small files to put there or on disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use mct_tests::{Behaviour, Latency, MockStore};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde::Deserialize;
use serde_json::{Value, json};

const SLOW: Latency = Latency {
    list: Duration::from_millis(150),
    read: Duration::from_millis(20),
    write: Duration::from_millis(30),
};

#[derive(Deserialize, Clone, Copy)]
#[serde(rename_all = "snake_case")]
enum Naming {
    Random,
    Counter,
    /// Random names in `day=N` folders of this many files.
    Partitioned(u64),
    Timestamp,
    Chinese,
    Base64,
    Long,
}

impl Naming {
    fn name(self, number: u64) -> String {
        let mut random = SmallRng::seed_from_u64(number);
        let hex = format!("{:032x}", random.random::<u128>());
        match self {
            Self::Random => hex,
            Self::Counter => format!("part-{number:08}"),
            Self::Partitioned(files) => format!("day={}/{hex}", number / files),
            Self::Timestamp => {
                let (day, second) = (number * 7 / 86_400, number * 7 % 86_400);
                let date = format!(
                    "{}-{:02}-{:02}",
                    2020 + day / 336,
                    day / 28 % 12 + 1,
                    day % 28 + 1
                );
                format!(
                    "{date}T{:02}:{:02}:{:02}Z",
                    second / 3600,
                    second / 60 % 60,
                    second % 60
                )
            }
            Self::Chinese => (0..8)
                .map(|_| random.random_range('\u{4e00}'..='\u{9fa5}'))
                .collect(),
            Self::Base64 => {
                let alphabet = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+-";
                (0..22)
                    .filter_map(|_| alphabet.choose(&mut random).copied().map(char::from))
                    .collect()
            }
            Self::Long => format!("{}{hex}", "a-long-folder-name/".repeat(40)),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    Variables(()),
    /// File `n` is a copy of a template, each in turn, or else a line of JSON with the id `n`.
    Fill {
        location: String,
        naming: Naming,
        numbers: (u64, u64),
        suffix: String,
        templates: Vec<PathBuf>,
    },
    Upload {
        folder: PathBuf,
        location: String,
    },
    Remove(String),
    Size(String),
    Slow(bool),
    /// Counts the requests since the last time, by verb.
    Requests(()),
}

fn in_bucket(location: &str) -> &str {
    location.trim_start_matches("s3://")
}

fn upload(store: &MockStore, path: &Path, key: String) -> Result<()> {
    if path.is_file() {
        store.fill([key], std::fs::read(path)?);
        return Ok(());
    }
    for entry in std::fs::read_dir(path)? {
        let entry = entry?;
        upload(
            store,
            &entry.path(),
            format!("{key}/{}", entry.file_name().display()),
        )?;
    }
    Ok(())
}

fn obey(store: &MockStore, order: Order) -> Result<Value> {
    match order {
        Order::Variables(()) => {
            return Ok(json!(
                store.variables().into_iter().collect::<BTreeMap<_, _>>()
            ));
        }
        Order::Fill {
            location,
            naming,
            numbers,
            suffix,
            templates,
        } => {
            let templates: Vec<Bytes> = templates
                .iter()
                .map(|path| std::fs::read(path).map(Bytes::from))
                .collect::<Result<_, _>>()?;
            for number in numbers.0..numbers.1 {
                let path = format!("{location}/{}{suffix}", naming.name(number));
                let content = match templates.len() {
                    0 => format!("{{\"id\": {number}, \"dt\": \"xxx\"}}\n").into(),
                    count => templates[number as usize % count].clone(),
                };
                if let Some(key) = path.strip_prefix("s3://") {
                    store.fill([key.to_owned()], content);
                } else {
                    Path::new(&path)
                        .parent()
                        .map(std::fs::create_dir_all)
                        .transpose()?;
                    std::fs::write(path, content)?;
                }
            }
        }
        Order::Upload { folder, location } => upload(store, &folder, in_bucket(&location).into())?,
        Order::Remove(location) => store.remove(in_bucket(&location)),
        Order::Size(location) => {
            return Ok(
                json!({"bytes": store.contents(in_bucket(&location)).values().map(Bytes::len).sum::<usize>()}),
            );
        }
        Order::Slow(is_slow) => {
            store.behave(|it| it.latency = if is_slow { SLOW } else { Latency::default() })
        }
        Order::Requests(()) => {
            let mut counts = BTreeMap::<_, u64>::new();
            store
                .take_requests()
                .iter()
                .for_each(|request| *counts.entry(request.verb).or_default() += 1);
            return Ok(json!(counts));
        }
    }
    Ok(json!({}))
}

pub async fn serve() -> Result<()> {
    let store = MockStore::start(Behaviour {
        latency: SLOW,
        ..Behaviour::default()
    })
    .await;
    crate::converse(async |order| obey(&store, order)).await
}
