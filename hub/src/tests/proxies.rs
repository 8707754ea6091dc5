//! Which proxy a URL gets, and what each kind of proxy is sent.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::mock::{Mock, Reply, environment};
use crate::http::Proxies;

/// Takes variables as a shell would write them.
fn proxies(variables: &str) -> Proxies {
    let variables = variables.split(';').map(|pair| pair.split_once('=').unwrap());
    Proxies::new(&environment(&Vec::from_iter(variables)))
}

fn chosen(variables: &str, url: &str) -> Option<String> {
    let proxy = proxies(variables).for_url(&url.parse().unwrap()).unwrap();
    proxy.map(|proxy| proxy.host().into())
}

/// The expected values here and below are those of `httpx`. No connection is opened.
#[test]
fn a_url_gets_the_proxy_of_its_scheme() {
    for (variables, for_http, for_https) in [
        ("https_proxy=http://a:1", None, Some("a")),
        ("HTTP_PROXY=a:1", Some("a"), None),
        ("ALL_PROXY=socks5://a:1;https_proxy=http://b:1", Some("a"), Some("b")),
        ("HTTPS_PROXY=http://a:1;https_proxy=http://b:1", None, Some("b")),
        ("HTTPS_PROXY=http://a:1;https_proxy=", None, None),
    ] {
        assert_eq!(chosen(variables, "http://hub.test").as_deref(), for_http, "{variables}");
        assert_eq!(chosen(variables, "https://hub.test").as_deref(), for_https, "{variables}");
    }
}

#[test]
fn no_proxy_takes_domains_ports_and_networks() {
    for (list, direct, proxied) in [
        ("other.test, Hub.test", "http://cdn.hub.test", "http://github.test"),
        (".hub.test", "http://cdn.hub.test", "http://hub.test"),
        ("*.hub.test", "http://cdn.hub.test", "http://hub.test"),
        ("hub.test:8080", "http://hub.test:8080", "http://hub.test:8081"),
        ("http://hub.test", "http://hub.test", "https://hub.test"),
        ("192.0.2.0/25", "http://192.0.2.127", "http://192.0.2.128"),
        ("127.0.0.1,", "http://127.0.0.1:80", "http://127.0.0.11"),
        ("::1", "http://[::1]:80", "http://[::2]"),
    ] {
        let variables = format!("all_proxy=a:1;NO_PROXY={list}");
        assert_eq!(chosen(&variables, direct), None, "{list}");
        assert!(chosen(&variables, proxied).is_some(), "{list}");
    }
    assert_eq!(chosen("all_proxy=a:1;no_proxy=x,*", "https://hub.test"), None);
}

#[test]
fn a_proxy_that_cannot_be_used_is_named_and_not_gone_around() {
    let mut mock = Mock::start(|_| Reply::file());
    mock.hub.proxies = proxies("all_proxy=gopher://ada:secret@127.0.0.1:1");
    let error = format!("{:?}", mock.fetch("weights").unwrap_err());
    assert!(error.contains("all_proxy") && !error.contains("secret"), "{error}");
    assert!(mock.calls().is_empty());
}

#[test]
fn plain_http_goes_to_its_proxy_with_the_whole_url_and_the_password() {
    let (mut hub, proxy) = (Mock::start(|_| Reply::file()), Mock::start(|_| Reply::file()));
    hub.hub.proxies = proxies(&format!("http_proxy={}", proxy.url.replace("//", "//ada:s%40@")));
    hub.assert_fetches();
    assert_eq!((hub.calls().len(), proxy.calls().len()), (0, 3));
    for call in proxy.calls() {
        assert!(call.target.starts_with(&format!("{}/org/model/", hub.url)), "{}", call.target);
        assert_eq!(call.header("proxy-authorization"), Some("Basic YWRhOnNA"));
    }
}

#[test]
fn https_asks_for_a_tunnel_and_keeps_the_token_from_the_proxy() {
    let (mut hub, proxy) = (Mock::start(|_| Reply::file()), Mock::start(|_| Reply::new(403, b"")));
    hub.hub.endpoint = hub.url.replace("http", "https");
    hub.hub.proxies = proxies(&format!("https_proxy={}", proxy.url));
    assert!(hub.fetch("weights").unwrap_err().to_string().contains("proxy"));
    let [call] = &proxy.calls()[..] else { panic!("a proxy that refuses is asked only once") };
    assert_eq!((&*call.method, call.header("authorization")), ("CONNECT", None));
}

/// Takes a connection as in RFC 1928, but only to a host that is given by its name.
fn socks5_handshake(mut stream: &TcpStream) {
    let read = |length: u8| {
        let mut bytes = Vec::new();
        stream.take(length.into()).read_to_end(&mut bytes).unwrap();
        bytes
    };
    read(read(2)[1]);
    let mut writer = stream;
    writer.write_all(&[5, 0]).unwrap();
    assert_eq!(read(4), [5, 1, 0, 3]);
    assert_eq!(read(read(1)[0]), b"localhost");
    read(2);
    stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
}

#[test]
fn a_socks_proxy_carries_every_request_and_looks_up_the_host() {
    let mut hub = Mock::start(|_| Reply::file());
    let proxy = Mock::behind(socks5_handshake, |_| Reply::file());
    hub.hub.endpoint = hub.url.replace("127.0.0.1", "localhost");
    hub.hub.proxies = proxies(&format!("all_proxy={}", proxy.url.replace("http", "socks5")));
    hub.assert_fetches();
    assert_eq!((hub.calls().len(), proxy.calls().len()), (0, 3));
}
