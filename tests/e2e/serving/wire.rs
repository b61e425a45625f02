//! A client that writes HTTP by hand, to be slow or wrong in ways that a library is not.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{Api, within};

pub struct Wire(pub TcpStream);

impl Wire {
    pub async fn connect(server: &Api) -> Self {
        Self(TcpStream::connect(server.address()).await.unwrap())
    }

    /// Connects, and sends a request's line (less its version) and headers.
    pub async fn begin(server: &Api, line: &str, headers: &[&str]) -> Self {
        let mut wire = Self::connect(server).await;
        wire.send_head(line, headers).await;
        wire
    }

    pub async fn send_head(&mut self, line: &str, headers: &[&str]) {
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        let head = format!("{line} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n");
        self.send(head).await;
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let sent = within("the server to read", self.0.write_all(bytes.as_ref()));
        sent.await.unwrap();
    }

    /// The head and the body of one reply, which must declare any body's length.
    pub async fn reply(&mut self) -> String {
        within("a reply", async {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(self.0.read_u8().await.unwrap().into());
            }
            let length = head.lines().find_map(|line| {
                let line = line.to_ascii_lowercase();
                line.strip_prefix("content-length: ")?.parse().ok()
            });
            let mut body = vec![0; length.unwrap_or(0)];
            self.0.read_exact(&mut body).await.unwrap();
            head + &String::from_utf8_lossy(&body)
        })
        .await
    }

    /// Waits for the server to close or reset the connection, and counts what came before.
    pub async fn bytes_until_closed(mut self) -> usize {
        let mut rest = Vec::new();
        let _ = within("the server to hang up", self.0.read_to_end(&mut rest)).await;
        rest.len()
    }
}
