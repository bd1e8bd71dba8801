package MasterHA::Node::Fence::Identity;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use List::Util qw(any);

use MasterHA::Node::Fence::Launch      qw(build_of launch_of);
use MasterHA::Node::Fence::OptionFiles qw(USUAL_FILES is_same_file);
use MasterHA::Node::Fence::Servers     qw(server_pids open_files);
use MasterHA::Node::Fence::Start;
use MasterHA::Node::Process qw(boot_id is_running process_identity process_owner read_proc signal_process);
use MasterHA::Node::Sockets qw(connections listeners socket_inodes);

our @EXPORT_OK = qw(identify_server find_server check_host has_hung_up is_same_boot is_listening sketch_server);

# Finds the mysqld that owns the port, and records it and what a restart of it would look like. Dies with the reason.
sub identify_server ( $port, $datadir, $pid_file ) {
    my $pid     = find_server( $port, $datadir, $pid_file );
    my $process = process_identity($pid) // die "process $pid has just ended\n";
    die "process $pid is in a container of its own, where a restart could not be followed\n"
        if _pid_namespace($pid) ne _pid_namespace('self');
    signal_process( $process, 0 );

    my $launch   = launch_of($pid) // die "process $pid has just ended\n";
    my $identity = {
        %$process, _this_host(),
        uid                 => ( process_owner($pid) // {} )->{uid},
        pid_namespace       => _pid_namespace('self'),
        port                => 0 + $port,
        datadir             => scalar readlink("/proc/$pid/cwd"),
        launch              => $launch,
        build               => build_of( $pid, $launch ),
        open_logs           => _open_logs($pid),
        is_socket_activated => ( read_proc("$pid/environ") // '' ) =~ /(?:\A|\0)LISTEN_FDS=[1-9]/ ? 1 : 0,
    };
    die "process $pid has just ended\n" if !is_running($process);
    die "process $pid sees other files than this login does (a container or chroot)\n"
        if !is_same_file( $identity->{datadir}, "/proc/$pid/cwd" );
    return $identity;
}

# An address can move to another machine, perhaps the new master. Everything would look rebooted there, and be killed.
sub check_host ($identity) {
    die "the recorded identity of the server is not in a form that this version knows\n"
        if ref $identity ne 'HASH' || any { !defined $identity->{$_} } qw(boot_id pid start_time hostname launch build);
    return if is_same_boot($identity);
    my %host = _this_host();
    return if $host{hostname} eq $identity->{hostname} && $host{machine_id} eq $identity->{machine_id};
    die "this is not the machine where the server was recorded: "
        . "it is $host{hostname} ($host{machine_id}), not $identity->{hostname} ($identity->{machine_id})\n";
}

sub is_same_boot ($identity) {
    return $identity->{boot_id} eq boot_id() && $identity->{pid_namespace} eq _pid_namespace('self') ? 1 : 0;
}

sub is_listening ( $pid, $port ) {
    return _owns_any( $pid, listeners($port) );
}

# A shutdown closes the port and then ends the sessions, and cannot be called off. False where we may not look.
sub has_hung_up ( $pid, $port ) {
    my $inodes = socket_inodes($pid) // return !!0;
    return !any { $_->{port} == $port && $_->{state} =~ /\A(?:listening|open)\z/ && $inodes->{ $_->{inode} } }
        connections($port);
}

# mysqld works in its data directory, which tells it from a proxy, and from an instance on another address.
sub find_server ( $port, $datadir, $pid_file ) {
    die 'not a port: ' . ( $port // 'none' ) . "\n" if ( $port // '' ) !~ /\A[1-9][0-9]{0,4}\z/;
    my @listeners = listeners($port) or die "nothing listens on port $port here\n";
    my $is_server = sub ($pid) {
        my $works_there = length $datadir ? is_same_file( $datadir, "/proc/$pid/cwd" ) : 1;
        return $works_there && -d "/proc/$pid/cwd/mysql" && _owns_any( $pid, @listeners );
    };
    my @found = grep { $is_server->($_) } _pid_in($pid_file);
    @found = grep { $is_server->($_) } server_pids() if !@found;
    return $found[0]                                                     if @found == 1;
    die "several servers listen on port $port here (processes @found)\n" if @found;

    my $where = length $datadir ? " with the data directory $datadir" : '';
    die "the process on port $port (uid $listeners[0]{uid}) is not a mysqld$where that uid $> can look at\n";
}

sub _owns_any ( $pid, @sockets ) {
    my $inodes = socket_inodes($pid) // return 0;
    return any { $inodes->{ $_->{inode} } } @sockets;
}

sub _pid_in ($path) {
    return if !length $path || !-f $path;
    return _first_line($path) =~ /\A([1-9][0-9]*)\z/;
}

# The newest open file of each series of logs, by stem.
sub _open_logs ($pid) {
    my ( %path_of, %number_of );
    for my $path ( open_files($pid) ) {
        my ( $stem, $number ) = $path =~ m{/([^/]+)[.]([0-9]{6,})\z} or next;
        ( $path_of{$stem}, $number_of{$stem} ) = ( $path, $number ) if $number > ( $number_of{$stem} // -1 );
    }
    return \%path_of;
}

sub _this_host () {
    return ( hostname => _first_line('/proc/sys/kernel/hostname'), machine_id => _first_line('/etc/machine-id') );
}

sub _pid_namespace ($pid) {
    return readlink("/proc/$pid/ns/pid") // '';
}

sub _first_line ($path) {
    open my $file, '<:unix', $path or return '';
    sysread $file, my ($text), 256 or return '';
    return $text =~ s/\n.*//sr;
}

# Enough of an identity to find a server's option files, without asking its binary. One that is not running is taken
# to start from the usual files, if those give its port. It names no process, so it is no ground for ending one.
sub sketch_server ( $port, $datadir, $pid_file ) {
    return undef if !$port;
    my %sketch = (
        port       => $port,
        boot_id    => boot_id(),
        pid        => $$,
        start_time => 0,                                                                         # no process has both
        build      => { files => [ grep { -e } USUAL_FILES ], groups => [qw(mysqld server)] },
    );
    return eval { listeners($port) ? _running( \%sketch, $datadir, $pid_file ) : _stopped( \%sketch ) };
}

sub _running ( $sketch, $datadir, $pid_file ) {
    my $pid = find_server( $sketch->{port}, $datadir, $pid_file );
    return _complete( $sketch, launch_of($pid) // die, readlink("/proc/$pid/cwd") // die );
}

sub _stopped ($sketch) {
    my $launch  = { program => '', environment => {}, defaults => {}, options => [] };
    my $build   = { $sketch->{build}->%*, groups => [qw(mysqld server mariadb mariadbd)] };
    my $start   = MasterHA::Node::Fence::Start->new( launch => $launch, build => $build );
    my $datadir = ( $start->value('datadir') // '/var/lib/mysql' ) =~ s{/+\z}{}r;
    return undef if ( $start->value('port') // 3306 ) ne $sketch->{port} || !-d "$datadir/mysql";

    # With its links resolved, as a running server shows it.
    opendir my $directory, $datadir or return undef;
    return _complete( $sketch, $launch, readlink( '/proc/self/fd/' . fileno $directory ) // $datadir );
}

sub _complete ( $sketch, $launch, $datadir ) {
    push $sketch->{build}{groups}->@*, qw(mariadb mariadbd) if -e "$datadir/aria_log_control";
    $sketch->{build}{version} = 80_011 if -e "$datadir/mysql.ibd";
    return { %$sketch, launch => $launch, datadir => $datadir };
}

1;
