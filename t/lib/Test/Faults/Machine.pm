package Test::Faults::Machine;
use v5.26;
use Moo;
use experimental 'signatures';

# A server's host as the product meets it: it can lose power and boot, and a service manager keeps mysqld and sshd running.

use Test::Cluster::ProcessTable qw(program_of);
use Test::Cluster::Util         qw(eventually now random_hex slurp spew);

use constant { STOPPED => '/run/stopped', RESTART_SECONDS => 0.3 };

# For a rebuild, which sets the data aside. A clean shutdown would only take longer.
use constant {
    STOP_COMMAND  => 'touch ' . STOPPED . ' && kill -KILL $(cat /run/mysqld/*/mysqld.pid)',
    START_COMMAND => 'rm -f ' . STOPPED,
};

has server => ( is => 'ro', required => 1, handles => ['name'] );

# How many faults keep each of power, mysqld and sshd away.
has _holds     => ( is => 'ro', default => sub { {} } );
has _has_sshd  => ( is => 'rw', default => 1 );
has _state     => ( is => 'rw', default => 'running' );
has _due       => ( is => 'rw', default => 0 );
has _namespace => ( is => 'lazy' );

sub _build__namespace ($self) { return $self->server->run(qw(readlink /proc/self/ns/pid))->check->stdout =~ s/\n//r }

# Returns 'ended' or 'frozen' if that has just become of mysqld.
sub tend ($self) {
    my ( $server, $holds, $before ) = ( $self->server, $self->_holds, $self->_state );
    my $state = $self->_state( !$server->is_running ? 'ended' : $server->is_frozen ? 'frozen' : 'running' );
    $self->_due( now() + RESTART_SECONDS ) if $state ne $before;
    if ( !$holds->{power} ) {
        $server->start( wait => 0 )
            if $state eq 'ended' && !$holds->{mysqld} && now() >= $self->_due && !-e $server->local_path(STOPPED);
    }
    return $state ne $before && $state ne 'running' ? $state : undef;
}

# As soon as nothing keeps it away, so that the host does not count as in reach before it is.
sub _start_sshd ($self) {
    return if $self->_has_sshd || grep { $self->_holds->{$_} } qw(power sshd);
    $self->server->start_sshd;
    return $self->_has_sshd(1);
}

# Each of these returns what ends it.

sub crash ($self) {
    my $server = $self->server;
    kill 'KILL', $server->pid // ();
    eventually( sub { !$server->is_running }, 1 );
    $_->() for values $server->after_crash->%*;
    return $self->_hold('mysqld');
}

sub lose_sshd ($self) {
    $self->server->stop_sshd;
    $self->_has_sshd(0);
    my $release = $self->_hold('sshd');
    return sub () { $release->(); $self->_start_sshd };
}

# Nothing leaves the host any more, not even the end of a connection.
sub lose_power ($self) {
    my $server = $self->server;
    my @pids   = ( $self->node_pids, $self->_pids );
    $server->run( qw(nft -f -), { stdin => <<~'END' } )->check;
        table ip dark {
            chain input { type filter hook input priority -10; policy drop; }
            chain output { type filter hook output priority -10; policy drop; }
        }
        END
    kill 'KILL', @pids;
    kill 'KILL', $self->_pids;
    eventually( sub { !$server->is_running }, 2 );
    my $release = $self->_hold('power');
    $self->lose_sshd->();
    return sub () { $release->() || $self->_boot; $self->_start_sshd };
}

sub _boot ($self) {
    my $server = $self->server;
    unlink $server->local_path(STOPPED);
    spew( $server->local_path('/run/boot_id'), join( '-', map { random_hex($_) } 8, 4, 4, 4, 12 ) . "\n" );
    spew( $server->local_path('/run/stat'),    slurp('/proc/stat') =~ s/^btime \K\d+/time/mer );
    return $server->run( 'sh', '-ec', <<~'END' )->check;
        mount --no-mtab --bind /run/boot_id /proc/sys/kernel/random/boot_id
        mount --no-mtab --bind /run/stat /proc/stat
        ss --kill --tcp --numeric state connected >/dev/null
        nft delete table ip dark
        END
}

sub _hold ( $self, $what ) {
    $self->_holds->{$what}++;
    return sub () { --$self->_holds->{$what} };
}

# All on this host but its init.
sub _pids ($self) {
    my $namespace = $self->_namespace;
    return grep { ( readlink("/proc/$_/ns/pid") // q{} ) eq $namespace && slurp("/proc/$_/status") !~ /^NSpid:.*\s1$/m }
        map { m{(\d+)\z} } glob '/proc/[0-9]*';
}

sub node_pids ($self) {
    return grep { program_of($_) =~ /\Aperl/ } $self->_pids;
}

sub has_lease_run_out ($self) {
    return scalar grep { slurp("/proc/$_/cmdline") =~ /lease ran out/ } $self->node_pids;
}

# $kind is bin or relay. Oldest first.
sub logs ( $self, $kind ) {
    my $server = $self->server;
    return grep { /[.]\d{6}\z/ } glob $server->local_path( $server->datadir ) . '/' . $self->name . "-$kind*";
}

1;
