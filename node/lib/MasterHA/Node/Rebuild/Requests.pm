package MasterHA::Node::Rebuild::Requests;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use List::Util qw(any min);

use MasterHA::Node::Fence::Identity qw(check_host identify_server is_same_boot);
use MasterHA::Node::Fence::Servers  qw(other_servers);
use MasterHA::Node::Place           ();
use MasterHA::Node::Process         qw(is_running process_status read_proc why_blind);
use MasterHA::Node::Rebuild::Backup ();
use MasterHA::Node::Rebuild::DataDir;
use MasterHA::Node::Rebuild::Position qw(position_of_copy);
use MasterHA::Node::Rebuild::Program;
use MasterHA::Node::Sockets qw(connections socket_inodes);
use MasterHA::Node::Spawn   qw(run_program);

# A rebuild's work on a host. Most requests take { identity } of the server, the { layout } of its files, and the { id }
# of the copy.

use constant ANSWER_SECONDS => 5;

# Takes { port, pid_file, layout, client_port }, { wants_tools, bindir } and { takes_clone, files_dir }.
# Every host of a cluster has a server with
# that port and data directory, so it must also be the one that has the manager's own SQL session.
sub examine_server ( $arguments, $ ) {
    my $identity = identify_server( $arguments->{port}, $arguments->{layout}{datadir}, $arguments->{pid_file} );
    my $inodes   = socket_inodes( $identity->{pid} ) // {};
    die "the mysqld on port $identity->{port} of this host is not the one that answers at the server's address. "
        . "Check ssh_host and ssh_ip in its section\n"
        if !any { $_->{peer_port} == $arguments->{client_port} && $inodes->{ $_->{inode} } }
        connections( $identity->{port} );
    my $layout = $arguments->{layout};
    $layout->{clone_dir} =
        MasterHA::Node::Rebuild::DataDir->new($layout)->place_for_clone( $arguments->@{qw(files_dir port)} )
        if $arguments->{takes_clone};
    my $datadir = MasterHA::Node::Rebuild::DataDir->new($layout);
    my @free = map { MasterHA::Node::Place::free_bytes($_) // die "cannot tell the free space in $_\n" } $datadir->path,
        map { s{/[^/]+\z}{}r } $layout->{clone_dir} // ();
    return {
        identity   => $identity,
        unit       => _units_of($identity),
        obstacles  => [ $datadir->obstacles, why_blind() // () ],
        strays     => [ $datadir->strays ],
        data_bytes => $datadir->data_bytes,
        free_bytes => $datadir->copy_bytes + min(@free),
        layout     => $layout,
        $arguments->{wants_tools}
        ? ( tools => MasterHA::Node::Rebuild::Backup::find_tools( $arguments->{bindir} ) )
        : (),
    };
}

sub make_room ( $arguments, $ ) {
    my $datadir = _datadir($arguments);
    $datadir->make_room( $arguments->{id} );
    return { dir => $datadir->arrival_dir( $arguments->{id} ) };
}

sub measure_copy ( $arguments, $ ) {
    return { bytes => _datadir($arguments)->copy_bytes };
}

sub send_backup ( $arguments, $channel ) {
    return MasterHA::Node::Rebuild::Backup::send_backup( $arguments, $channel );
}

sub receive_backup ( $arguments, $channel ) {
    return MasterHA::Node::Rebuild::Backup::receive_backup( $arguments->{tools}, _copy_dir($arguments), $channel );
}

sub prepare_backup ( $arguments, $channel ) {
    return MasterHA::Node::Rebuild::Backup::prepare_backup( $arguments->{tools}, _copy_dir($arguments), $channel );
}

# Gives the copy to mysqld's user, and puts it on disk. Returns its { bytes, position, gtids }.
sub finish_copy ( $arguments, $channel ) {
    my ( $datadir, $dir ) = ( _datadir($arguments), _copy_dir($arguments) );
    my $arrived = $datadir->arrival_dir( $arguments->{id} );
    MasterHA::Node::Rebuild::Program->start( [ qw(mv -T), $arrived, $dir ] )->finish($channel) if $arrived ne $dir;
    die "$dir is no data directory: it has no directory mysql\n"                               if !-d "$dir/mysql";
    my @commands =
        ( $> == 0 ? [ qw(chown -hR), '--reference=' . $datadir->path . '/.', $dir ] : (), [ qw(sync -f), $dir ] );
    MasterHA::Node::Rebuild::Program->start($_)->finish($channel) for @commands;
    return { bytes => $datadir->copy_bytes, position_of_copy( $dir, $arguments->{is_from_master} )->%* };
}

# { progress } as DataDir has it; whether any mysqld { is_running } on these files, and whether it { is_same } process.
sub swap_status ( $arguments, $ ) {
    my $identity = $arguments->{identity};
    return {
        progress   => _datadir($arguments)->progress( $arguments->{id} ),
        is_running => _is_in_use($identity)                            ? 1 : 0,
        is_same    => is_same_boot($identity) && is_running($identity) ? 1 : 0,
    };
}

sub swap_datadir ( $arguments, $ ) {
    my $datadir = _datadir($arguments);
    $datadir->swap( $arguments->{id},
        sub () { die 'a mysqld is running on ' . $datadir->path . "\n" if _is_in_use( $arguments->{identity} ) } );
    return { old_dirs => [ $datadir->old_dirs( $arguments->{id} ) ] };
}

sub remove_placeholder ( $arguments, $ ) {
    _datadir($arguments)->remove_placeholder( $arguments->{id} );
    return {};
}

# Removes unused copies, and with { removes_old } the old data. Returns the { old_dirs } that are left.
sub clear_rebuild ( $arguments, $ ) {
    my $datadir = _datadir($arguments);
    $datadir->remove_old( $arguments->{id} ) if $arguments->{removes_old};
    $datadir->remove_copies;
    return { old_dirs => [ $datadir->old_dirs( $arguments->{id} ) ] };
}

sub _datadir ($arguments) {
    check_host( $arguments->{identity} );
    return MasterHA::Node::Rebuild::DataDir->new( $arguments->{layout} );
}

sub _copy_dir ($arguments) {
    return _datadir($arguments)->copy_dir( $arguments->{id} );
}

sub _is_in_use ($identity) {
    return is_same_boot($identity) && is_running($identity)
        || any { $_->{instance} ne 'other' } other_servers($identity);
}

# Separated by blanks. While a socket unit is active, the next ping would start mysqld again.
sub _units_of ($identity) {
    my $unit = _unit_of( $identity->{pid} ) // return undef;
    return $unit if !$identity->{is_socket_activated};
    my $triggers = run_program( ANSWER_SECONDS, [ qw(systemctl show --property=TriggeredBy --), $unit ] )->{output};
    my @sockets  = grep { run_program( ANSWER_SECONDS, [ qw(systemctl is-active --), $_ ] )->{output} =~ /^active$/m }
        $triggers =~ /([^=\s]+[.]socket)(?!\S)/g;
    return join q{ }, @sockets, $unit;
}

# Only a unit whose main process is mysqld or its mysqld_safe. One that was started by hand is in the unit of sshd or cron.
sub _unit_of ($pid) {
    return undef if !-d '/run/systemd/system';
    my ($unit) = ( read_proc("$pid/cgroup") // q{} ) =~ m{^[0-9]+:(?:name=systemd)?:.*/([^/\n]+[.]service)$}m
        or return undef;
    my ($main) =
        run_program( ANSWER_SECONDS, [ qw(systemctl show --property=MainPID --), $unit ] )->{output} =~
        /^MainPID=([1-9][0-9]*)$/m
        or return undef;
    return $unit if $main == $pid;
    my $is_wrapper = $main == process_status($pid)->{parent} && ( read_proc("$main/cmdline") // q{} ) =~ /d[_-]safe\0/;
    return $is_wrapper ? $unit : undef;
}

1;
