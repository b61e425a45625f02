//! One tab, used as a person with only a keyboard would use it.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};

use super::devtools::DevTools;
use crate::support::*;

/// The name that a screen reader would give the element in focus.
const FOCUS_NAME: &str = "(e => e === document.body ? '' : e.getAttribute('aria-label') \
    ?? (e.labels?.[0]?.firstChild ?? e).textContent)(document.activeElement)";

/// Chromium drops its waiting requests whenever the host gains or loses an address, which happens
/// as containers come and go.
fn is_network_change(event: &Value) -> bool {
    event.to_string().contains("ERR_NETWORK_CHANGED")
}

pub struct Browser {
    devtools: DevTools,
    tab: Value,
    session: String,
}

impl Browser {
    pub async fn launch() -> Self {
        let mut devtools = DevTools::launch().await;
        let blank = json!({"url": "about:blank"});
        let tab = devtools.send(None, "Target.createTarget", blank).await;
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        let attached = devtools.send(None, "Target.attachToTarget", attach).await;
        let session = attached["sessionId"].as_str().unwrap().to_owned();
        let mut browser = Self {
            devtools,
            tab,
            session,
        };
        for domain in ["Runtime", "Log", "Network"] {
            browser.send(&format!("{domain}.enable"), json!({})).await;
        }
        browser.resize(1280, 860).await;
        browser
    }

    pub async fn send(&mut self, method: &str, params: Value) -> Value {
        (self.devtools.send(Some(&self.session), method, params)).await
    }

    /// Loads a page, and again for as long as a change of network cuts the load short.
    pub async fn open(&mut self, url: &str) {
        eventually("a whole load of the page", async || {
            let earlier = self.devtools.events.len();
            self.send("Page.navigate", json!({"url": url})).await;
            self.until("document.readyState === 'complete'").await;
            let cut = self.devtools.events[earlier..]
                .iter()
                .any(is_network_change);
            if cut {
                self.send("Page.navigate", json!({"url": "about:blank"}))
                    .await;
            }
            !cut
        })
        .await;
    }

    pub async fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.send("Emulation.setDeviceMetricsOverride", size).await;
    }

    pub async fn prefer(&mut self, scheme: &str) {
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.send("Emulation.setEmulatedMedia", media).await;
    }

    /// Puts another tab in front.
    pub async fn hide(&mut self) {
        let blank = json!({"url": "about:blank"});
        self.devtools.send(None, "Target.createTarget", blank).await;
        self.until("document.hidden").await;
    }

    pub async fn reveal(&mut self) {
        let tab = self.tab.clone();
        self.devtools.send(None, "Target.activateTarget", tab).await;
        self.until("!document.hidden").await;
    }

    pub async fn eval(&mut self, expression: &str) -> Value {
        let params = json!({
            "expression": expression, "returnByValue": true, "awaitPromise": true, "userGesture": true,
        });
        let mut outcome = self.send("Runtime.evaluate", params).await;
        let failure = &outcome["exceptionDetails"];
        assert!(failure.is_null(), "{expression} threw {failure}");
        outcome["result"]["value"].take()
    }

    pub async fn until(&mut self, condition: &str) {
        eventually(condition, async || self.eval(condition).await == true).await;
    }

    /// Waits until the panel with this title shows `part`. `""` stands for the whole page.
    pub async fn sees(&mut self, panel: &str, part: &str) {
        let selector = match panel {
            "" => "body".to_owned(),
            title => format!("[aria-label='{title}']"),
        };
        let text = format!("document.querySelector({selector:?})?.innerText ?? ''");
        let mut last = Value::Null;
        let seen = tokio::time::timeout(PATIENCE, async {
            loop {
                last = self.eval(&text).await;
                if last.as_str().unwrap().contains(part) {
                    break;
                }
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        });
        let seen = seen.await.is_ok();
        let complaints = self.complaints();
        assert!(seen, "no {part:?} in {selector}: {last}\n{complaints:#?}");
    }

    pub async fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            "ArrowLeft" => (37, ""),
            "ArrowDown" => (40, ""),
            other => panic!("no code is known for the key {other}"),
        };
        for (kind, text) in [("keyDown", text), ("keyUp", "")] {
            let event =
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.send("Input.dispatchKeyEvent", event).await;
        }
    }

    pub async fn focus(&mut self) -> String {
        self.eval(FOCUS_NAME).await.as_str().unwrap().to_owned()
    }

    /// Presses Tab until the focus is on something whose name begins like this.
    pub async fn tab_to(&mut self, name: &str) {
        within(&format!("the focus to reach {name:?}"), async {
            let stop = "document.activeElement.tabIndex >= 0";
            while !(self.focus().await.starts_with(name) && self.eval(stop).await == true) {
                self.press("Tab").await;
            }
        })
        .await;
    }

    /// Follows a link or presses a button.
    pub async fn choose(&mut self, name: &str) {
        self.tab_to(name).await;
        self.press("Enter").await;
    }

    /// Follows a link, and waits for the focus to be on the new view's title.
    pub async fn go(&mut self, link: &str, title: &str) {
        self.choose(link).await;
        let arrived = format!("document.querySelector('h1:focus')?.textContent === {title:?}");
        self.until(&arrived).await;
    }

    /// Replaces a field's text.
    pub async fn enter(&mut self, field: &str, text: &str) {
        self.tab_to(field).await;
        for command in ["selectAll", "deleteBackward"] {
            let event = json!({"type": "rawKeyDown", "commands": [command]});
            self.send("Input.dispatchKeyEvent", event).await;
        }
        self.send("Input.insertText", json!({"text": text})).await;
    }

    /// Saves a picture in `target/tmp/dashboard`, for a person to look at.
    pub async fn photograph(&mut self, name: &str) {
        let picture = self.send("Page.captureScreenshot", json!({})).await;
        let png = STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dashboard");
        std::fs::create_dir_all(&directory).unwrap();
        std::fs::write(directory.join(format!("{name}.png")), png).unwrap();
    }

    /// Every request that the tab has made.
    pub async fn requests(&mut self) -> Vec<Value> {
        self.eval("0").await;
        let events = self.devtools.events.iter();
        let sent = events.filter(|event| event["method"] == "Network.requestWillBeSent");
        sent.map(|event| event["params"]["request"].clone())
            .collect()
    }

    /// Exceptions, policy violations and console output, but not the statuses of API requests.
    pub fn complaints(&self) -> Vec<Value> {
        let is_complaint = |event: &&Value| match event["method"].as_str() {
            Some("Runtime.exceptionThrown" | "Runtime.consoleAPICalled") => true,
            Some("Log.entryAdded") if !is_network_change(event) => {
                let entry = &event["params"]["entry"];
                let is_own_file = entry["url"]
                    .as_str()
                    .is_some_and(|url| url.contains("/ui/"));
                entry["level"] != "verbose" && (entry["source"] != "network" || is_own_file)
            }
            _ => false,
        };
        let events = self.devtools.events.iter();
        events.filter(is_complaint).cloned().collect()
    }

    pub async fn close(self) {
        self.devtools.close().await;
    }
}
