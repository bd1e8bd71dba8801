package Test::Pacemaker::Node;
use v5.26;
use Moo;
use experimental 'signatures';

# A machine that runs Corosync and Pacemaker. It shares the network of a host of the test cluster, and nothing else:
# its own mounts, pids, IPC and name. Pacemaker reboots its machine when it panics, so nothing here is able to.

use Test::Cluster::Util qw(give_up spew);

# Rebooting, real-time priority, the clock, modules and raw devices.
my $DROPPED = join ',', map { "-$_" } qw(sys_boot sys_nice sys_time sys_module sys_rawio mknod);
my @DISARM  = ( 'setpriv', "--bounding-set=$DROPPED", "--inh-caps=$DROPPED", qw(prlimit --rtprio=0 --core=0) );

my %ENVIRONMENT = (
    PATH              => '/usr/sbin:/usr/bin:/sbin:/bin',
    HOME              => '/root',
    PERL5LIB          => undef,
    PCMK_panic_action => 'off',
    PCMK_fail_fast    => 'no',
    PCMK_watchdog     => 'false',
    PCMK_logfacility  => 'none',
    PCMK_logfile      => '/var/log/pacemaker/pacemaker.log',
);

# Arguments: the name, the test's directory, the node's directory in it, and the layers for /usr.
my $BOOT = <<'END';
read pid rest < /proc/self/stat
mount -t proc proc /proc
[ ! -e /proc/sysrq-trigger ] || mount --bind /dev/null /proc/sysrq-trigger
for device in /dev/watchdog*; do [ ! -e "$device" ] || mount --bind /dev/null "$device"; done
mount --bind -o ro /proc/sys /proc/sys
mount -t tmpfs -o ro tmpfs /sys
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/test /run/lock
mount --bind "$2" /run/test
mount -t tmpfs -o mode=1777 tmpfs /dev/shm
mkdir "$2"
mount --bind /run/test "$2"
mount -t overlay -o "lowerdir=$4:/usr" overlay /usr
mount -t overlay -o "lowerdir=$3/etc:/etc" overlay /etc
for dir in /etc/ssh /etc/mysql /var/lib /var/tmp; do mount -t tmpfs -o mode=755 tmpfs $dir; done
mount --bind "$3/log" /var/log
install -d /var/lib/corosync /var/log/corosync
install -d -o hacluster -g haclient /var/lib/pacemaker /var/lib/pacemaker/cib /var/lib/pacemaker/pengine \
    /var/lib/pacemaker/cores /var/lib/pacemaker/blackbox /var/log/pacemaker /var/lib/masterha /var/log/masterha
hostname "$1"
echo $pid
exec perl -e '$SIG{CHLD} = "IGNORE"; sleep while 1'
END

has [qw(name host layers)] => ( is => 'ro', required => 1 );

sub dir ($self) { return $self->host->dir . '/nodes/' . $self->name }
sub ip  ($self) { return $self->host->ip }

# $files are laid over /etc.
sub boot ( $self, %files ) {
    give_up('Pacemaker runs only inside the sandbox') if !$self->host->is_isolated;
    spew( $self->dir . "/etc/$_", $files{$_}, '644' ) for keys %files;
    mkdir $self->dir . '/log';
    my $init = $self->{init} =
        $self->host->spawn_on_network( qw(unshare --mount --pid --ipc --uts --fork --kill-child sh -ec),
        $BOOT, 'init', $self->name, $self->host->dir, $self->dir, join ':', @{ $self->layers } );
    $init->wait_for_log(qr/^\d+\n/m);
    $self->{pid} = 0 + $init->stdout;
    return $self->_require_disarmed;
}

sub _require_disarmed ($self) {
    my $status = $self->run(qw(cat /proc/self/status))->check->stdout;
    my @sets   = $status =~ /^Cap(?:Prm|Eff|Bnd):\s*\w*(\w{8})$/mg;
    give_up("A node has CAP_SYS_BOOT or CAP_SYS_NICE:\n$status") if @sets != 3 || grep { hex($_) & 3 << 22 } @sets;
    $self->run( 'sh', '-c', '[ ! -f /proc/sysrq-trigger ]' )->check;
    for my $kind (qw(net mnt pid ipc uts)) {
        my $its = $self->run( 'readlink', "/proc/self/ns/$kind" )->check->stdout;
        give_up("A node shares the test's $kind namespace") if $its eq readlink("/proc/self/ns/$kind") . "\n";
    }
    return $self;
}

sub spawn ( $self, @command ) {
    my %options = ref $command[-1] eq 'HASH' ? ( pop @command )->%* : ();
    return Test::Cluster::Process->new(
        %options,
        dir     => $self->host->dir,
        env     => { %ENVIRONMENT, ( $options{env} // {} )->%* },
        command => [ 'nsenter', '--target', $self->{pid}, qw(--net --mount --pid --ipc --uts), @DISARM, @command ],
    );
}

sub run ( $self, @command ) {
    my $process = $self->spawn(@command);
    $process->finish;
    return $process;
}

sub is_on ($self) { return !!$self->{pid} }

# Its peers get no word: not even its connections are closed.
sub lose ($self) {
    $self->host->network->drop( map { "ip $_ " . $self->ip } qw(saddr daddr) );
    return $self->power_off;
}

sub power_off ($self) {
    kill KILL => delete $self->{pid} // return;
    delete( $self->{init} )->finish;
    spew( $self->dir . '/is_off', q{} );
    return;
}

1;
