//! A scripted OpenAI-compatible server on the loopback address.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Call {
    pub path: String,
    pub authorization: Option<String>,
    pub body: Value,
}

impl Call {
    /// The plain prompt, or the last message.
    pub fn prompt(&self) -> &str {
        let last = self.body["messages"].as_array().and_then(|messages| messages.last());
        last.map_or(&self.body["prompt"], |message| &message["content"])
            .as_str()
            .unwrap_or_default()
    }
}

pub struct Served {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Served {
    pub fn json(status: u16, body: Value) -> Self {
        Self { status, headers: Vec::new(), body: body.to_string().into() }
    }

    /// A whole reply, in the shape of both routes.
    pub fn text(text: &str) -> Self {
        let choice = json!({"text": text, "message": {"content": text}, "finish_reason": "stop"});
        Self::json(200, json!({"choices": [choice], "usage": {"total_tokens": 10}}))
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self::json(status, json!({"error": {"message": message}}))
    }
}

/// Answers each request on a thread and a connection of its own. (tiny_http leaves some of several
/// connections that open at once unread, for as long as the others are kept alive.)
pub struct Server {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Server {
    pub fn start(script: impl Fn(&Call) -> Served + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            calls: Arc::default(),
        };
        let (calls, script) = (server.calls.clone(), Arc::new(script));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (calls, script) = (calls.clone(), script.clone());
                // An error here means that the program gave up on the request.
                std::thread::spawn(move || {
                    let call = read(&stream)?;
                    calls.lock().unwrap().push(call.clone());
                    write(&stream, script(&call))
                });
            }
        });
        server
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }
}

fn read(stream: &TcpStream) -> io::Result<Call> {
    let mut reader = BufReader::new(stream);
    let head = Vec::from_iter(
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
    );
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
    };
    let path =
        head.first().and_then(|line| line.split(' ').nth(1)).ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let body = serde_json::from_slice(&body).unwrap_or_default();
    Ok(Call { path: path.into(), authorization: header("authorization"), body })
}

fn write(mut stream: &TcpStream, Served { status, headers, body }: Served) -> io::Result<()> {
    let headers =
        String::from_iter(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status} \r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    stream.write_all(&[head.as_bytes(), &body].concat())
}
