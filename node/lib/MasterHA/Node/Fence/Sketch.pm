package MasterHA::Node::Fence::Sketch;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';

use MasterHA::Node::Fence::Identity    qw(find_server);
use MasterHA::Node::Fence::Launch      qw(launch_of);
use MasterHA::Node::Fence::OptionFiles qw(USUAL_FILES);
use MasterHA::Node::Fence::Start;
use MasterHA::Node::Process qw(boot_id);
use MasterHA::Node::Sockets qw(listeners);

our @EXPORT_OK = qw(sketch_server);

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
