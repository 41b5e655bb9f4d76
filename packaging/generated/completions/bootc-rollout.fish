# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_bootc_rollout_global_optspecs
    string join \n h/help V/version
end

function __fish_bootc_rollout_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_bootc_rollout_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_bootc_rollout_using_subcommand
    set -l cmd (__fish_bootc_rollout_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c bootc-rollout -n "__fish_bootc_rollout_needs_command" -s h -l help -d 'Print help'
complete -c bootc-rollout -n "__fish_bootc_rollout_needs_command" -s V -l version -d 'Print version'
complete -c bootc-rollout -n "__fish_bootc_rollout_needs_command" -f -a "agent" -d 'Runs the agent; bootc-rollout.service does this'
complete -c bootc-rollout -n "__fish_bootc_rollout_needs_command" -f -a "status" -d 'Shows what the agent is doing or waiting for, even with the API server down'
complete -c bootc-rollout -n "__fish_bootc_rollout_needs_command" -f -a "doctor" -d 'Checks everything that the agent needs, and says how to mend what is wrong'
complete -c bootc-rollout -n "__fish_bootc_rollout_needs_command" -f -a "reboot" -d 'Asks for one reboot of this node, under a slot and after a drain'
complete -c bootc-rollout -n "__fish_bootc_rollout_needs_command" -f -a "cleanup" -d 'Stops the agent for good, and removes what it has left on this host and on its Node'
complete -c bootc-rollout -n "__fish_bootc_rollout_needs_command" -f -a "bootstrap" -d 'Lends this program to a host whose image has no agent; the chart\'s bootstrap pod does this'
complete -c bootc-rollout -n "__fish_bootc_rollout_needs_command" -f -a "mend-grub" -d 'Makes a GRUB that bootupd before 0.2.28 has set up fit for the boot guard'
complete -c bootc-rollout -n "__fish_bootc_rollout_needs_command" -f -a "guard" -d 'Changes the boot guard for the agent, outside its sandbox'
complete -c bootc-rollout -n "__fish_bootc_rollout_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand agent" -s h -l help -d 'Print help'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand status" -l json -d 'Print JSON'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand status" -s h -l help -d 'Print help'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand doctor" -s h -l help -d 'Print help'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand reboot" -l cancel -d 'Take the request back'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand reboot" -s h -l help -d 'Print help'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand cleanup" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand bootstrap" -s h -l help -d 'Print help'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand mend-grub" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand guard" -s h -l help -d 'Print help'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand help; and not __fish_seen_subcommand_from agent status doctor reboot cleanup bootstrap mend-grub guard help" -f -a "agent" -d 'Runs the agent; bootc-rollout.service does this'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand help; and not __fish_seen_subcommand_from agent status doctor reboot cleanup bootstrap mend-grub guard help" -f -a "status" -d 'Shows what the agent is doing or waiting for, even with the API server down'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand help; and not __fish_seen_subcommand_from agent status doctor reboot cleanup bootstrap mend-grub guard help" -f -a "doctor" -d 'Checks everything that the agent needs, and says how to mend what is wrong'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand help; and not __fish_seen_subcommand_from agent status doctor reboot cleanup bootstrap mend-grub guard help" -f -a "reboot" -d 'Asks for one reboot of this node, under a slot and after a drain'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand help; and not __fish_seen_subcommand_from agent status doctor reboot cleanup bootstrap mend-grub guard help" -f -a "cleanup" -d 'Stops the agent for good, and removes what it has left on this host and on its Node'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand help; and not __fish_seen_subcommand_from agent status doctor reboot cleanup bootstrap mend-grub guard help" -f -a "bootstrap" -d 'Lends this program to a host whose image has no agent; the chart\'s bootstrap pod does this'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand help; and not __fish_seen_subcommand_from agent status doctor reboot cleanup bootstrap mend-grub guard help" -f -a "mend-grub" -d 'Makes a GRUB that bootupd before 0.2.28 has set up fit for the boot guard'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand help; and not __fish_seen_subcommand_from agent status doctor reboot cleanup bootstrap mend-grub guard help" -f -a "guard" -d 'Changes the boot guard for the agent, outside its sandbox'
complete -c bootc-rollout -n "__fish_bootc_rollout_using_subcommand help; and not __fish_seen_subcommand_from agent status doctor reboot cleanup bootstrap mend-grub guard help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
