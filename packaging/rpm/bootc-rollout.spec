# packaging/rpm.sh defines the macros that begin with "staged_".

# The tree is final, and the same as the deb's.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name:           bootc-rollout
Version:        %{staged_version}
Release:        1
Summary:        Agent that moves a Kubernetes node to a new bootc image
License:        Apache-2.0
Group:          System/Management
Packager:       %{staged_packager}
Requires:       systemd >= 252
Requires:       dbus
Requires(post): systemd
Requires(preun): systemd
Recommends:     bootc

%description
%(cat "%{staged_description}")

%prep

%build

%install
cp -a "%{staged_tree}/." "%{buildroot}"

# systemd's macros would be those of the machine that builds the package, and not of the one that installs it.
%post
if [ "$1" -eq 1 ]; then
    systemctl --root=/ preset bootc-rollout.service || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    systemctl try-restart bootc-rollout.service || :
fi

%preun
if [ "$1" -eq 0 ]; then
    if [ -d /run/systemd/system ]; then
        # A guard that is left armed would reboot the host, with no program left to disarm it.
        bootc-rollout cleanup || :
        systemctl stop bootc-rollout.service || :
    fi
    systemctl --root=/ disable bootc-rollout.service || :
fi

%files
/usr/bin/bootc-rollout
/usr/lib/bootc-rollout
/usr/lib/systemd/system/*
/usr/lib/systemd/system-preset/*
/usr/share/bash-completion
/usr/share/fish
/usr/share/zsh
/usr/share/man/man8/*
%doc /usr/share/doc/bootc-rollout
%license /usr/share/licenses/bootc-rollout

%changelog
* %{staged_date} %{staged_packager} - %{staged_version}-1
- Version %{staged_version}. The history is in the source repository.
