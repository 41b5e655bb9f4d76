//! Headless Chromium in the lab's network, driven through its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::{mentions, same, text, until};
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
        browser.call(
            "Emulation.setFocusEmulationEnabled",
            json!({"enabled": true}),
        )?;
        Ok(browser)
    }

    pub fn evaluate(&mut self, expression: &str) -> Result<Value> {
        let mut answer = self.call(
            "Runtime.evaluate",
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true, "userGesture": true}),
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

    /// Waits until `expression` is true.
    pub fn holds(&mut self, expression: &str) -> Result<()> {
        until(expression, || same(self.evaluate(expression)?, true))
    }

    /// Waits until the element is in the window, with nothing over its top.
    pub fn is_in_view(&mut self, selector: &str) -> Result<()> {
        self.holds(&format!(
            "(element => {{
                const {{ left, top }} = element.getBoundingClientRect();
                return element.contains(document.elementFromPoint(left + 8, top + 4));
            }})(document.querySelector({selector:?}))"
        ))
    }

    /// Gives the element the focus and clicks it, as a person's click does.
    pub fn click(&mut self, selector: &str) -> Result<()> {
        let element = format!("document.querySelector({selector:?})");
        self.evaluate(&format!("{element}.focus(), {element}.click()"))
            .map(drop)
    }

    /// Replaces the text of an input.
    pub fn type_in(&mut self, selector: &str, words: &str) -> Result<()> {
        let element = format!("document.querySelector({selector:?})");
        self.evaluate(&format!("{element}.focus(), {element}.select()"))?;
        self.call("Input.insertText", json!({"text": words}))
            .map(drop)
    }

    pub fn press_enter(&mut self) -> Result<()> {
        let key = json!({"type": "keyDown", "key": "Enter"});
        self.call("Input.dispatchKeyEvent", key).map(drop)
    }

    pub fn clipboard(&mut self) -> Result<String> {
        let allowed = json!({"permissions": ["clipboardReadWrite"]});
        self.call("Browser.grantPermissions", allowed)?;
        Ok(text(&self.evaluate("navigator.clipboard.readText()")?).into())
    }

    pub fn resize(&mut self, width: u32, height: u64) -> Result<()> {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size)
            .map(drop)
    }

    /// Leaves a picture of the whole page in `target/tmp`, for a person to look at.
    pub fn screenshot(&mut self, name: &str) -> Result<()> {
        self.screenshot_at(1280, name)
    }

    /// The same in a window of this width, which the page keeps.
    pub fn screenshot_at(&mut self, width: u32, name: &str) -> Result<()> {
        self.resize(width, 600)?;
        let height = self.evaluate("document.documentElement.scrollHeight")?;
        self.resize(width, height.as_u64().context("the page has no height")?)?;
        self.screenshot_window(name)
    }

    /// The same of only what the window shows.
    pub fn screenshot_window(&mut self, name: &str) -> Result<()> {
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
