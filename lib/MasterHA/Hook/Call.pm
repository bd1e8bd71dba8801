package MasterHA::Hook::Call;
use v5.26;
use warnings;
use experimental 'signatures';
use re '/a';

# What each hook call is given. Scripts rely on the position of MHA's arguments, and some exit on one they do not know.

use Carp ();
use Exporter 'import';

our @EXPORT_OK = qw(describe_call escape_like_mha LONG_SSH_OPTIONS PROBE_SSH_OPTIONS);

use constant {
    LONG_SSH_OPTIONS => '-o ServerAliveInterval=60 -o ServerAliveCountMax=20 -o StrictHostKeyChecking=no '
        . '-o ConnectionAttempts=5 -o PasswordAuthentication=no -o BatchMode=yes',
    PROBE_SSH_OPTIONS => '-o StrictHostKeyChecking=no -o PasswordAuthentication=no -o BatchMode=yes -o ConnectTimeout=',

    # Linux refuses to start a program that has an argument over 128 kB.
    MAX_BODY_BYTES => 100_000,
};

# call => [ parameter that names the script, server whose value counts, arguments, roles whose login is passed ]
my %CALL = (
    ip_status       => [ master_ip_failover_script      => 'master',     \&_ip_status ],
    ip_stop         => [ master_ip_failover_script      => 'master',     \&_ip_stop ],
    ip_start        => [ master_ip_failover_script      => 'new_master', \&_ip_start, 'new_master' ],
    shutdown_status => [ shutdown_script                => 'master',     \&_shutdown_status ],
    shutdown        => [ shutdown_script                => 'master',     \&_shutdown ],
    online_stop     => [ master_ip_online_change_script => 'master',     \&_online_stop,  qw(orig_master new_master) ],
    online_start    => [ master_ip_online_change_script => 'new_master', \&_online_start, qw(orig_master new_master) ],
    report          => [ report_script                  => 'master',     \&_report ],
    secondary_check => [ secondary_check_script         => 'master',     \&_secondary_check, 'master' ],
);

# Returns { parameter, command, timeout, arguments, logins, owner }, or undef if that hook is not configured.
sub describe_call ( $name, %call ) {
    my ( $parameter, $owner, $arguments, @roles ) = ( $CALL{$name} // Carp::croak("There is no hook call $name") )->@*;
    my $command = $call{$owner}->$parameter // return undef;
    my %server  = ( %call{qw(master new_master)}, orig_master => $call{master} );
    return {
        owner     => $call{$owner},
        parameter => $parameter,
        command   => $command,
        timeout   => $call{timeout} // $call{$owner}->hook_timeout,
        arguments => [ $arguments->(%call) ],
        logins    => { map { ( "${_}_user" => $server{$_}->user, "${_}_password" => $server{$_}->password ) } @roles },
    };
}

# MHA hands accounts to the two IP hooks in this form, and people's hooks undo it.
sub escape_like_mha ($text) {
    return $text =~ s/([ \\"!#&;`|*?~<>^()\[\]{}\$,])/\\$1/gr;
}

sub _ip_status (%call) {
    my $master = $call{master};
    return (
        '--command=status',
        '--ssh_user=' . $master->ssh_user,
        _address( orig_master_ => $master ),
        _ssh( orig_master_ => $master ),
        _ssh_options( 1, $master )
    );
}

sub _ip_stop (%call) {
    my $master = $call{master};
    return (
        _address( orig_master_ => $master ),
        _stop_command(%call),
        _ssh( orig_master_ => $master ),
        _ssh_options( $call{ssh_reachable}, $master )
    );
}

sub _ip_start (%call) {
    my ( $master, $new ) = @call{qw(master new_master)};
    return (
        '--command=start',
        '--ssh_user=' . $new->ssh_user,
        _address( orig_master_ => $master ),
        _address( new_master_  => $new ),
        '--new_master_user=' . escape_like_mha( $new->user ),
        _ssh( orig_master_ => $master ),
        _ssh_options( $call{ssh_reachable} // 1, $new, $master ),
        _ssh( new_master_ => $new ),
        '--new_master_password=' . escape_like_mha( $new->password ),
    );
}

sub _shutdown_status (%call) {
    my $master = $call{master};
    return (
        '--command=status',
        '--ssh_user=' . $master->ssh_user,
        '--host=' . $master->hostname,
        '--ip=' . $master->ip,
        _ssh( '', $master ),
        _ssh_options( 1, $master )
    );
}

sub _shutdown (%call) {
    my $master = $call{master};
    return (
        _stop_command(%call),
        _address( '', $master ),
        map( { "--pid_file=$_" } $master->master_pid_file // () ),
        _ssh( '', $master ),
        _ssh_options( $call{ssh_reachable}, $master )
    );
}

sub _online_stop  (%call) { return ( '--command=stop',  _online( [ @call{qw(master new_master)} ], %call ) ) }
sub _online_start (%call) { return ( '--command=start', _online( [ @call{qw(new_master master)} ], %call ) ) }

sub _online ( $option_owners, %call ) {
    my ( $master, $new ) = @call{qw(master new_master)};
    return (
        _address( orig_master_ => $master ),
        '--orig_master_user=' . escape_like_mha( $master->user ),
        _address( new_master_ => $new ),
        '--new_master_user=' . escape_like_mha( $new->user ),
        '--orig_master_ssh_user=' . $master->ssh_user,
        '--new_master_ssh_user=' . $new->ssh_user,
        _ssh( orig_master_ => $master ),
        _ssh_options( 1, @$option_owners ),
        _ssh( new_master_ => $new ),
        $call{orig_master_is_new_slave} ? '--orig_master_is_new_slave' : (),
        '--orig_master_password=' . escape_like_mha( $master->password ),
        '--new_master_password=' . escape_like_mha( $new->password ),
    );
}

sub _report (%call) {
    my $replicas = join ',', map { $_->hostname } ( $call{replicas} // [] )->@*;
    my $body     = $call{body} =~ tr/\0//dr;
    $body = substr( $body, 0, MAX_BODY_BYTES ) . "\n(The rest is in the manager's log.)\n"
        if length $body > MAX_BODY_BYTES;
    return (
        '--orig_master_host=' . $call{master}->hostname,
        $call{new_master} ? ( '--new_master_host=' . $call{new_master}->hostname, "--new_slave_hosts=$replicas" ) : (),
        "--conf=$call{conf}",
        "--subject=$call{subject}",
        "--body=$body",
    );
}

sub _secondary_check (%call) {
    my $master = $call{master};
    return (
        '--user=' . $master->ssh_user,
        _address( master_ => $master ),
        '--master_user=' . $master->user,
        '--master_password=' . $master->password,
        '--ping_type=' . $master->ping_type,
        map { s/\A--ssh_options=/--options=/r } _ssh_options( 0, $master ),
    );
}

sub _stop_command (%call) {
    return $call{ssh_reachable} ? ( '--command=stopssh', '--ssh_user=' . $call{master}->ssh_user ) : '--command=stop';
}

sub _address ( $prefix, $server ) {
    return (
        "--${prefix}host=" . $server->hostname,
        "--${prefix}ip=" . $server->ip,
        "--${prefix}port=" . $server->port
    );
}

sub _ssh ( $prefix, $server ) {
    my @arguments;
    push @arguments, "--${prefix}ssh_host=" . $server->ssh_host, "--${prefix}ssh_ip=" . $server->ssh_ip
        if $server->ssh_host ne $server->hostname;
    push @arguments, "--${prefix}ssh_port=" . $server->ssh_port if $server->ssh_port != 22;
    return @arguments;
}

# There is one such flag, so it has the options of the first of these servers that sets any.
sub _ssh_options ( $is_reachable, @servers ) {
    my ($server) = grep { length $_->ssh_options } @servers or return;
    my $built_in = $is_reachable ? LONG_SSH_OPTIONS : PROBE_SSH_OPTIONS . $server->ssh_connection_timeout;
    return "--ssh_options=$built_in " . $server->ssh_options;
}

1;
