//! Reads a scan's metrics from the text of EXPLAIN ANALYZE.

/// A count on the line of the plan's one scan. It panics if the scan or the count is missing.
///
/// DataFusion rounds counts of 1,000 and more to three or four digits.
#[track_caller]
pub fn scan_metric(plan: &str, name: &str) -> u64 {
    let scans: Vec<_> = plan
        .lines()
        .filter(|it| it.contains("files_read="))
        .collect();
    let [scan] = scans[..] else {
        panic!("there is not exactly one scan in: {plan}");
    };
    let value = scan
        .split([',', '[', ']'])
        .find_map(|item| item.trim().strip_prefix(name)?.strip_prefix('='));
    let Some(value) = value else {
        panic!("{name} is not in: {scan}");
    };
    let (number, unit) = match value.split_once(' ') {
        None => (value, 1.0),
        Some((number, "K")) => (number, 1e3),
        Some((number, "M")) => (number, 1e6),
        Some(_) => panic!("{name}={value} is no count"),
    };
    (number.parse::<f64>().unwrap() * unit).round() as u64
}
