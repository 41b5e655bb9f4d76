//! What can be wrong with a host.

/// Something that is wrong with one host for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Partition,
    KubeletDown,
    /// For some seconds of each boot.
    KubeletStarts,
    /// systemd is about to restart it, and not for the first time.
    KubeletRestarts,
    /// The kubelet does not register its Node again.
    Unregistered,
    UnitDown,
    DiskFull,
    RegistryDown,
    /// A read of the pull secret times out.
    SecretUnanswered,
    /// A switch fails after it has staged its image.
    HalfStaging,
    LockFails,
    StatusFails,
    FinalizationFails,
    /// The boot loader ignores a queued rollback.
    RollbackIgnored,
    RebootRefused,
    Inhibitor,
    EvictionsForbidden,
    /// The API server refuses the pools and the slots.
    ImpersonationForbidden,
    VolumesStick,
    HookFails,
    /// A hook fails, and systemd keeps restarting it.
    HookRestarts,
    OperationFails,
    BootUnwritable,
    /// The DaemonSet's pod is not Ready.
    DaemonDown,
    /// The pods of `App::Web` crash.
    AppDown,
    /// Its pods that run go on working, as after a Secret has been broken.
    NoNewApps,
}
