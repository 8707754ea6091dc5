//! How long a busy server asks its clients to wait.

use std::time::Duration;

use ureq::http::{Response, StatusCode};

use super::header;

/// Reads the hub's `RateLimit` header if the quota is spent, and `Retry-After` otherwise.
pub fn asked_wait<B>(response: &Response<B>) -> Option<Duration> {
    let is_limited = response.status() == StatusCode::TOO_MANY_REQUESTS;
    let limit = header(response, "ratelimit").filter(|_| is_limited);
    limit.and_then(until_reset).or_else(|| retry_after(header(response, "retry-after")?))
}

/// In `"api";r=0;t=55`, no requests remain for 55 seconds.
fn until_reset(limit: &str) -> Option<Duration> {
    let parameter = |name| {
        let (_, value) = (limit.split([';', ',']).filter_map(|part| part.split_once('=')))
            .find(|(own, _)| own.trim() == name)?;
        value.trim().parse::<u64>().ok()
    };
    (parameter("r")? == 0).then_some(Duration::from_secs(parameter("t")?))
}

/// Reads a number of seconds, or a date.
fn retry_after(value: &str) -> Option<Duration> {
    if let Ok(seconds) = value.trim().parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
    Some(date.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
}

#[test]
fn a_wait_is_the_end_of_a_spent_quota_or_seconds_or_a_date() {
    let seconds = |limit, retry_after| {
        let response = Response::builder().status(429).header("ratelimit", limit);
        let response = response.header("retry-after", retry_after).body(()).unwrap();
        asked_wait(&response).map(|wait| wait.as_secs())
    };
    assert_eq!(seconds(r#""api";r=0;t=55"#, "3"), Some(55));
    assert_eq!(seconds(r#""api"; r=9; t=55"#, "3"), Some(3));
    assert_eq!(seconds("", "Sun, 06 Nov 1994 08:49:37 GMT"), Some(0));
    assert!(seconds("", "Fri, 01 Jan 2100 00:00:00 GMT").unwrap() > 1 << 20);
    assert_eq!([seconds("r=0", "-1"), seconds("", "soon")], [None, None]);
}
