package Test::Booted;
use v5.26;
use Moo;
use experimental 'signatures';

# A host: a copy of this root, in which systemd-nspawn boots systemd. Only for the namespaces of Packaging::Systemd.

use DBI;
use File::Path          qw(make_path);
use POSIX               ();
use Test::Cluster::Util qw(give_up slurp spew wait_for);

use constant { NETWORK => '10.77.0', PASSWORD => 'Test-password-1' };

has [qw(name number)]   => ( is => 'ro', required => 1 );
has [qw(_nspawn _init)] => ( is => 'rw' );

sub ip   ($self)          { return NETWORK . '.' . $self->number }
sub path ( $self, $path ) { return "$ENV{MASTERHA_TEST_DISKS}/" . $self->name . "/root$path" }

sub prepare_network ($class) {
    return shell( <<~"END" );
        mount -t tmpfs tmpfs /run
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        ip link add switch type bridge && ip address add ${\NETWORK}.254/24 dev switch && ip link set switch up
        END
}

sub shell ($script) {
    return system( 'bash', '-ec', $script ) == 0 || give_up("This failed:\n$script");
}

# The data is outside the overlay, where a rebuild could rename no directory.
sub BUILD ( $self, $ ) {
    my ( $name, $ip, $disk ) = ( $self->name, $self->ip, "$ENV{MASTERHA_TEST_DISKS}/" . $self->name );
    make_path( map { "$disk/$_" } qw(files work root) );
    shell( <<~"END" );
        mount -t overlay overlay -o lowerdir=/,upperdir=$disk/files,workdir=$disk/work $disk/root
        cp -a /var/lib/mysql $disk/data && mount --bind $disk/data $disk/root/var/lib/mysql
        mkdir /sys/fs/cgroup/$name
        ip netns add $name
        ip link add $name type veth peer name eth0 netns $name
        ip link set $name master switch up
        END
    spew( $self->path('/etc/hostname'), "$name\n" );
    spew( $self->path('/etc/machine-id'), sprintf "%032x\n", $self->number );
    return;
}

# An address that was added by hand, such as the virtual IP, does not survive this.
sub boot ($self) {
    my ( $name, $ip ) = ( $self->name, $self->ip );
    shell("ip -n $name address flush dev eth0; ip -n $name address add $ip/24 dev eth0; ip -n $name link set eth0 up");
    my $pid = fork // give_up("Cannot fork: $!");
    if ( !$pid ) {
        spew( "/sys/fs/cgroup/$name/cgroup.procs", $$ );
        open STDIN,  '<',  '/dev/null'                or POSIX::_exit(126);
        open STDOUT, '>>', $self->path('/../console') or POSIX::_exit(126);
        open STDERR, '>&', \*STDOUT                   or POSIX::_exit(126);
        exec
            qw(systemd-nspawn --boot --quiet --capability=CAP_NET_ADMIN --register=no --keep-unit --link-journal=no --resolv-conf=off --timezone=off),
            "--machine=$name", "--network-namespace-path=/run/netns/$name", '--directory=' . $self->path(q{})
            or POSIX::_exit(127);
    }
    $self->_nspawn($pid);
    my $init = sub () {
        give_up( "$name did not boot: " . slurp( $self->path('/../console') ) ) if waitpid $pid, POSIX::WNOHANG;
        return ( grep { slurp("/proc/$_/comm") eq "systemd\n" } split q{ }, slurp("/proc/$pid/task/$pid/children") )[0];
    };
    $self->_init( wait_for "the systemd of $name", $init );
    return $self;
}

sub wait_until_booted ($self) {
    wait_for $self->name . ' to boot',
        sub { $self->run('systemctl is-system-running')->{output} =~ /\A(?:running|degraded)/ }, 60;
    return $self;
}

sub lose_power ($self) {
    kill KILL => $self->_init;
    return $self->wait_until_off;
}

sub wait_until_off ($self) {
    wait_for $self->name . ' to be off', sub { waitpid $self->_nspawn, POSIX::WNOHANG }, 60;
    shell( 'find /sys/fs/cgroup/' . $self->name . ' -mindepth 1 -depth -type d -delete' );
    return $self;
}

sub unplug ($self) { return shell( 'ip link set ' . $self->name . ' nomaster' ) }
sub plug   ($self) { return shell( 'ip link set ' . $self->name . ' master switch' ) }

# Returns { exit, output }.
sub run ( $self, $script ) {
    open my $output, '-|', qw(timeout 120 nsenter --all --target), $self->_init,
        qw(env -i HOME=/root PATH=/usr/sbin:/usr/bin bash -ec), "exec 2>&1 </dev/null\n$script"
        or give_up("Cannot run nsenter: $!");
    my $text = do { local $/ = undef; <$output> };
    my $exit = close $output ? 0 : $? >> 8 || $?;
    return { exit => $exit, output => $text // q{} };
}

sub must ( $self, $script ) {
    my $result = $self->run($script);
    return $result->{exit} ? give_up( $self->name . ": $script\n$result->{output}" ) : $result->{output};
}

sub property ( $self, $unit, $name ) {
    return $self->must("systemctl show --value --property=$name $unit") =~ s/\s+\z//r;
}

# Through its socket, as a client on that host would. Undef if that fails.
sub connect ( $self, $user = 'root' ) {
    my $socket = '/proc/' . $self->_init . '/root/run/mysqld/mysqld.sock';
    return DBI->connect(
        "dbi:mysql:mysql_socket=$socket;mysql_connect_timeout=2",
        $user,
        $user eq 'root' ? undef : PASSWORD,
        { PrintError => 0 }
    );
}

sub sql ( $self, @statements ) {
    my $session = $self->connect // give_up( $self->name . ": $DBI::errstr" );
    $session->do($_) // give_up( $self->name . ": $_: " . $session->errstr ) for @statements;
    return $self;
}

# Empty if the server does not answer.
sub row ( $self, $query ) {
    my $session = $self->connect // return {};
    return $session->selectrow_hashref($query) // {};
}

1;
