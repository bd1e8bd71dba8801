package Packaging::Root;
use v5.26;
use Moo;
use experimental 'signatures';

# A Debian system in a directory: debootstrap's, and layers over it. Each command runs in namespaces of its own, so no
# mount shows on the machine and no process outlives the command.

use Digest::SHA         qw(sha1_hex);
use File::Path          qw(make_path remove_tree);
use File::Temp          ();
use List::Util          qw(first);
use POSIX               ();
use Test::Cluster::Util qw(cache_dir find_program slurp spew);

use constant { USER => 'dba', DEADLINE => 3 * 3600 };

# pivot_root, not chroot: the test cluster enters mount namespaces, and would come out of a chroot.
my $ENTER = <<'END';
layers=$1 dir=$2 network=$3
shift 3
mount -t overlay overlay -o "lowerdir=$layers,upperdir=$dir/files,workdir=$dir/work" "$dir/mount"
cd "$dir/mount"
while [ "$1" != -- ]; do mkdir -p ".$1"; mount --bind "$2" ".$1"; shift 2; done
shift
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=1777 tmpfs dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
if [ "$network" ]; then cat /etc/resolv.conf >etc/resolv.conf; else ip link set lo up; fi
hostname localhost
pivot_root . mnt
umount --lazy /mnt
exec "$@"
END

has layers => ( is => 'ro', required => 1 );
has shares => ( is => 'ro', default  => sub { {} } );    # path in the root => directory of the machine
has dir    => ( is => 'lazy' );

sub home () { return cache_dir() . '/packaging' }

sub _build_dir ($self) {
    make_path(home);
    return File::Temp->newdir( 'root.XXXXXX', DIR => home );
}

# Debian at its smallest, with one ordinary user. No package may start a service in it.
sub minimal ($class) {
    my ( $mirror, $suite ) = _mirror();
    my $base = home . "/$suite";
    if ( !-d $base ) {
        die "There is no debootstrap: apt-get install debootstrap\n" if !find_program('debootstrap');
        remove_tree("$base.new");
        make_path("$base.new");
        my @debootstrap = ( qw(debootstrap --variant=minbase), $suite, "$base.new", $mirror );
        my $result      = _execute( undef, qw(unshare --mount --pid --fork --kill-child --mount-proc), @debootstrap );
        die "debootstrap failed:\n$result->{output}" if $result->{status};
        spew( "$base.new/usr/sbin/policy-rc.d",          "#!/bin/sh\nexit 101\n", '755' );
        spew( "$base.new/etc/hosts",                     "127.0.0.1 localhost\n" );
        spew( "$base.new/etc/dpkg/dpkg.cfg.d/unsafe-io", "force-unsafe-io\n" );
        rename "$base.new", $base or die "Cannot rename $base.new: $!\n";
    }
    return $class->new( layers => [$base] )->prepared_by( 'useradd --create-home --shell /bin/bash ' . USER );
}

sub with_packages ( $self, @packages ) {
    return $self->prepared_by("apt-get -q update && apt-get -q install -y --no-install-recommends @packages");
}

# This root as a script leaves it. The result is kept for later runs.
sub prepared_by ( $self, $script ) {
    my $layer = sprintf '%s/layer-%.12s', home, sha1_hex( join "\0", $self->layers->@*, $script );
    if ( !-d $layer ) {
        my $draft = $self->copy;
        $draft->must( "$script\napt-get clean", network => 1 );
        rename $draft->dir . '/files', $layer or die "Cannot keep $layer: $!\n";
    }
    return ref($self)->new( layers => [ $layer, $self->layers->@* ] );
}

# A root to spoil: what is done in it goes when the object does.
sub copy ( $self, %shares ) {
    return ref($self)->new( layers => $self->layers, shares => \%shares );
}

# Runs a shell script, and returns { status, output }. It is root's and has only loopback, unless %how says otherwise:
#   as_user => 1, network => 1, input => FILE
sub run ( $self, $script, %how ) {
    my $dir = $self->dir;
    make_path( map { "$dir/$_" } qw(files work mount) );
    my @login = $how{as_user} ? ( qw(/usr/sbin/runuser -u), USER, '--' ) : ();
    return _execute(
        $how{input},
        qw(timeout --foreground --signal=KILL),                    DEADLINE, qw(setpriv --pdeathsig KILL),
        qw(unshare --mount --pid --uts --ipc --fork --kill-child), $how{network} ? () : '--net',
        'sh', '-ec', $ENTER, 'enter', join( ':', $self->layers->@* ), "$dir", $how{network} // '', $self->shares->%*,
        '--', 'env', '-i',   _environment(%how),

        # The first process has to reap orphans, as a shell does while it waits.
        'sh', '-c', '"$@"; exit', 'init', @login, 'bash', '-ec', "set -o pipefail; cd\n$script",
    );
}

sub must ( $self, $script, %how ) {
    my $result = $self->run( $script, %how );
    die "This failed in the root:\n$script\n$result->{output}" if $result->{status};
    return $result->{output};
}

sub _environment (%how) {
    my @proxy = map { "$_=$ENV{$_}" } grep { $how{network} && $ENV{$_} } qw(http_proxy https_proxy no_proxy);
    return @proxy, 'LANG=C.UTF-8', $how{as_user}
        ? ( 'HOME=/home/' . USER, 'PATH=/usr/local/bin:/usr/bin:/bin' )
        : qw(HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive);
}

sub _execute ( $input, @command ) {
    make_path(home);
    my $log = File::Temp->new( 'output.XXXXXX', DIR => home );
    my $pid = fork // die "Cannot fork: $!\n";
    if ( !$pid ) {
        open STDIN,  '<',  $input // '/dev/null' or POSIX::_exit(126);
        open STDOUT, '>&', $log                  or POSIX::_exit(126);
        open STDERR, '>&', $log                  or POSIX::_exit(126);
        exec qw(setpriv --pdeathsig KILL), @command or POSIX::_exit(127);
    }
    waitpid $pid, 0;
    my $status = $?;

    # Without the chatter of make and apt, which would bury a failure.
    my $chatter = qr{^(?:cp \S+ blib/|Installing /|Get:\d|Selecting |Preparing |Unpacking \S+ \(|Setting up ).*\n}m;
    return { status => $status, output => slurp("$log") =~ s/$chatter//gr };
}

# The mirror and the release that this machine's apt uses.
sub _mirror () {
    return split q{ }, $ENV{MASTERHA_TEST_MIRROR} if $ENV{MASTERHA_TEST_MIRROR};
    my $line = first { /\A\S+ [a-z]+\n/ } `apt-get indextargets --format '\$(REPO_URI) \$(CODENAME)' 'Label: Debian'`;
    return split q{ }, $line // die "apt knows no Debian mirror: run apt-get update, or set MASTERHA_TEST_MIRROR\n";
}

1;
