//! A scripted OpenAI-compatible server on the loopback address.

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

/// Answers each request on a thread of its own, until it is dropped.
pub struct Server {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
    listener: Arc<tiny_http::Server>,
}

impl Server {
    pub fn start(script: impl Fn(&Call) -> Served + Send + Sync + 'static) -> Self {
        let listener = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
        let url = format!("http://{}", listener.server_addr());
        let server = Self { url, calls: Arc::default(), listener: listener.clone() };
        let (calls, script) = (server.calls.clone(), Arc::new(script));
        std::thread::spawn(move || {
            for mut request in listener.incoming_requests() {
                let (calls, script) = (calls.clone(), script.clone());
                std::thread::spawn(move || {
                    let key =
                        request.headers().iter().find(|header| header.field.equiv("authorization"));
                    let call = Call {
                        path: request.url().into(),
                        authorization: key.map(|header| header.value.to_string()),
                        body: serde_json::from_reader(request.as_reader()).unwrap_or_default(),
                    };
                    calls.lock().unwrap().push(call.clone());
                    let Served { status, headers, body } = script(&call);
                    let mut response =
                        tiny_http::Response::from_data(body).with_status_code(status);
                    for (name, value) in headers {
                        response.add_header(tiny_http::Header::from_bytes(name, value).unwrap());
                    }
                    // The program may have given up on it.
                    let _ = request.respond(response);
                });
            }
        });
        server
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.listener.unblock();
    }
}
