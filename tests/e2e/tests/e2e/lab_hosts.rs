//! What the other tests rely on when they run a command on a host.

use anyhow::Result;
use e2e::{Rules, Scene, same, until};
use lab::Run;

#[test]
fn a_command_runs_inside_the_host_and_ends_even_if_a_shutdown_stops_it_first() -> Result<()> {
    let scene = Scene::shared(1)?;
    let host = &scene.node().host;
    assert_eq!(host.sh("uname -n")?.trim(), host.name());
    assert_eq!(host.sh("readlink /proc/$$/ns/pid")?, host.sh("readlink /proc/1/ns/pid")?);

    // A shutdown stops every process before it ends them.
    let script = r#"(until grep -q "T (stopped)" /proc/$$/status; do sleep 0.1; done; sleep 1; kill -CONT $$) &
        kill -STOP $$; exit 3"#;
    let mut command = host.command()?.args(["sh", "-c", script]).background()?;
    until("the command to end", || same(command.status()?.and_then(|status| status.code()), Some(3)))?;
    scene.finish(Rules::untouched())
}
