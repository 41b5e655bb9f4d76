//! A real Prometheus, for gates.

use anyhow::Result;
use serde_json::json;

use crate::Lab;
use crate::files::write;
use crate::process::Run;
use crate::setup::daemon;

/// Its certificate is signed by [`Lab::authority`].
pub const PROMETHEUS: &str = "https://10.77.0.1:9090";

impl Lab {
    /// Starts Prometheus, which scrapes `/metrics` of `target`, a `HOST:PORT`, twice a second.
    pub fn start_prometheus(&self, target: &str) -> Result<()> {
        let (config, web, identity) = (
            self.path("prometheus/config.yaml"),
            self.path("prometheus/web.yaml"),
            self.serving_certificate(),
        );
        let job = json!({"job_name": "lab", "scrape_interval": "500ms", "static_configs": [{"targets": [target]}]});
        write(&config, json!({"scrape_configs": [job]}).to_string())?;
        write(
            &web,
            json!({"tls_server_config": {"cert_file": identity, "key_file": identity}}).to_string(),
        )?;
        let prometheus = self.service("prometheus");
        prometheus.start(daemon("prometheus"), |command| {
            command
                .arg("--config.file")
                .arg(&config)
                .arg("--web.config.file")
                .arg(&web);
            command
                .arg("--storage.tsdb.path")
                .arg(self.path("prometheus/data"));
            command.args(["--web.listen-address=10.77.0.1:9090", "--log.level=warn"]);
        })?;
        prometheus.wait_for_url(&format!("{PROMETHEUS}/-/ready"))
    }

    pub fn stop_prometheus(&self) -> Result<()> {
        self.service("prometheus").kill()
    }

    /// Prometheus's answer, in JSON.
    pub fn query_prometheus(&self, query: &str) -> Result<String> {
        self.curl()?
            .args([
                "--data-urlencode",
                &format!("query={query}"),
                &format!("{PROMETHEUS}/api/v1/query"),
            ])
            .run()
    }
}
