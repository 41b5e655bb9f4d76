//! The credential plugin of a kubeconfig, such as `aws eks get-token`.

use std::os::unix::process::ExitStatusExt;
use std::process::Output;
use std::time::Duration;

use kube::client::AuthError;
use kube::config::{ExecConfig, ExecInteractiveMode};
use nix::sys::signal::Signal;
use rollout_api::text;

/// Shorter than a call's deadline, within which the library may run the plugin for a new token.
pub const DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_QUOTATION: usize = 200;

/// The library would wait for the plugin for ever. So it is given coreutils' `timeout` to run,
/// which ends the plugin and its children.
pub fn limit(plugin: &mut ExecConfig, deadline: Duration) {
    let Some(program) = plugin.command.take() else {
        return;
    };
    let mut arguments = vec![
        "--signal=KILL".to_owned(),
        deadline.as_secs_f32().to_string(),
        program,
    ];
    arguments.extend(plugin.args.take().unwrap_or_default());
    plugin.command = Some("/usr/bin/timeout".into());
    plugin.args = Some(arguments);
    plugin.interactive_mode = Some(ExecInteractiveMode::Never);
}

/// The library's own words would quote the plugin's output, which can hold a credential.
pub fn describe(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { out, .. } => {
            format!("the kubelet's credential plugin {}", ending(out))
        }
        AuthError::AuthExecParse(_) => {
            "the kubelet's credential plugin has printed no ExecCredential".into()
        }
        other => format!("the kubelet's credentials cannot be had: {other}"),
    }
}

fn ending(output: &Output) -> String {
    if output.status.signal() == Some(Signal::SIGKILL as i32) {
        return "did not finish in time".into();
    }
    let complaints = String::from_utf8_lossy(&output.stderr);
    match complaints.trim().lines().next_back() {
        Some(last) => format!("has failed: {}", text::plain(last, LONGEST_QUOTATION)),
        None => format!("has failed with {}", output.status),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use kube::client::ConfigExt;

    use super::*;
    use crate::cluster::call::CallError;

    fn failure_of(script: &str, deadline: Duration) -> String {
        let mut plugin = ExecConfig {
            command: Some("sh".into()),
            args: Some(vec!["-c".into(), script.into()]),
            ..ExecConfig::default()
        };
        limit(&mut plugin, deadline);
        let mut config = kube::Config::new(http::Uri::from_static("https://cluster.invalid"));
        config.auth_info.exec = Some(plugin);
        CallError::from(config.auth_layer().err().unwrap()).to_string()
    }

    #[test]
    fn a_plugin_that_hangs_is_ended_with_its_children() {
        let began = Instant::now();
        let failure = failure_of("trap '' TERM; sleep 60 & wait", Duration::from_millis(200));
        assert!(failure.contains("did not finish in time"), "{failure}");
        assert!(began.elapsed() < Duration::from_secs(30));
    }

    #[test]
    fn a_plugin_s_complaint_is_quoted_and_its_output_never() {
        for (script, cause) in [
            ("echo hunter2; echo no role >&2; exit 1", "failed: no role"),
            ("echo hunter2; exit 3", "exit status: 3"),
            ("echo '{token: [hunter2'", "no ExecCredential"),
        ] {
            let failure = failure_of(script, DEADLINE);
            assert!(
                failure.contains(cause) && !failure.contains("hunter2"),
                "{failure}"
            );
        }
    }
}
