//! Headless Chromium in the lab's network, driven through its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::{mentions, text, until};
use lab::Lab;
use serde_json::{Value, json};

const DEADLINE: Duration = Duration::from_secs(180);

pub struct Browser {
    child: Child,
    input: ChildStdin,
    messages: Receiver<Value>,
    session: Option<String>,
    calls: u64,
}

impl Browser {
    pub fn open(lab: &Lab, url: &str) -> Result<Self> {
        let home = lab.path("chromium");
        let mut command = lab.command("sh")?;
        // Chromium takes commands on descriptor 3, and answers on 4.
        command.args([
            "-c",
            r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#,
            "sh",
        ]);
        command.args([
            "--headless",
            "--remote-debugging-pipe",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
        ]);
        command.args([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ]);
        command
            .arg("--disable-dev-shm-usage")
            .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        command
            .arg(format!("--user-data-dir={}", home.display()))
            .env("HOME", &home);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (input, output) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .context("Chromium has no pipes")?;
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            let mut frames = BufReader::new(output).split(0).map_while(Result::ok);
            frames.try_for_each(|frame| sender.send(serde_json::from_slice(&frame).ok()?).ok())
        });

        let mut browser = Self {
            child,
            input,
            messages,
            session: None,
            calls: 0,
        };
        let target = browser.call("Target.createTarget", json!({"url": url}))?;
        let attached = browser.call(
            "Target.attachToTarget",
            json!({"targetId": target["targetId"], "flatten": true}),
        )?;
        browser.session = Some(text(&attached["sessionId"]).into());
        Ok(browser)
    }

    pub fn evaluate(&mut self, expression: &str) -> Result<Value> {
        let mut answer = self.call(
            "Runtime.evaluate",
            json!({"expression": expression, "returnByValue": true}),
        )?;
        ensure!(
            answer["exceptionDetails"].is_null(),
            "{expression}: {}",
            answer["result"]["description"]
        );
        Ok(answer["result"]["value"].take())
    }

    /// Waits until the first element that `selector` finds is shown, with all of `parts` in it.
    pub fn shows(&mut self, selector: &str, parts: &[&str]) -> Result<()> {
        let expression = format!(
            "(element => element.checkVisibility() ? element.innerText : '')(document.querySelector({selector:?}))"
        );
        until(&format!("{selector} on the page"), || {
            mentions(text(&self.evaluate(&expression)?), parts)
        })
    }

    /// Leaves a picture of the whole page in `target/tmp`, for a person to look at.
    pub fn screenshot(&mut self, name: &str) -> Result<()> {
        self.screenshot_at(1280, name)
    }

    /// The same in a window of this width, which the page keeps.
    pub fn screenshot_at(&mut self, width: u32, name: &str) -> Result<()> {
        let size = |height: &Value| json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size(&json!(600)))?;
        let height = self.evaluate("document.documentElement.scrollHeight")?;
        self.call("Emulation.setDeviceMetricsOverride", size(&height))?;
        let picture = BASE64_STANDARD.decode(text(
            &self.call("Page.captureScreenshot", json!({}))?["data"],
        ))?;
        Ok(std::fs::write(
            format!("{}/{name}.png", env!("CARGO_TARGET_TMPDIR")),
            picture,
        )?)
    }

    fn call(&mut self, method: &str, parameters: Value) -> Result<Value> {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = json!(session);
        }
        self.input.write_all(format!("{request}\0").as_bytes())?;
        loop {
            let message = self.messages.recv_timeout(DEADLINE);
            let mut message =
                message.context("Chromium does not answer; `make page-tools` installs it")?;
            if message["id"] == self.calls {
                ensure!(message["error"].is_null(), "{method}: {}", message["error"]);
                return Ok(message["result"].take());
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Both fail only if it has ended. Its own children end with it, or else with the lab.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
