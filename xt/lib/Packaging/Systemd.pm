package Packaging::Systemd;
use v5.26;
use warnings;
use experimental 'signatures';

# Runs xt/systemd.t in a root that has our packages and Debian's MariaDB. That test boots copies of the root.

use File::Find ();
use File::Temp ();
use Packaging::Root;
use Test::Cluster::Util qw(checkout slurp spew);
use Test::More;

my @PACKAGES =
    qw(dbus iproute2 libpam-systemd mariadb-backup mariadb-server openssh-server systemd-container systemd-sysv);

sub root_for ($release) {
    my ($needs) = $release->text('debian/control') =~ /^Package: masterha-manager\n.*?^Depends:(.*?)^(?=\S)/ms;
    return Packaging::Root->minimal->with_packages( @PACKAGES,
        grep { !/\Amasterha/ } $needs =~ /(?:\A|,)\s*([a-z][\w.+-]+)/g );
}

sub runs_units ($release) {
    my ( $base, $debs ) = ( root_for($release), $release->debs );
    my $disks = File::Temp->newdir( 'disks.XXXXXX', DIR => Packaging::Root::home );
    my $root =
        $base->copy( '/packages' => $debs, '/disks' => "$disks", map { ( "/opt/$_" => checkout() . "/$_" ) } qw(t xt) );
    $root->must(
        'apt-get -q install -y --no-install-recommends /packages/masterha-manager_*.deb /packages/masterha-node_*.deb');

    my $group  = _new_cgroup();
    my $case   = ( $ENV{MASTERHA_TEST_CASE} // q{} ) =~ s/'/'\\''/gr;
    my $output = eval {
        spew( "$group/cgroup.procs", $$ );
        $root->run("MASTERHA_TEST_DISKS=/disks MASTERHA_TEST_CASE='$case' unshare --cgroup prove -v /opt/xt/systemd.t")
            ->{output};
    } // $@;
    spew( "$group/../cgroup.procs", $$ );
    File::Find::finddepth( { no_chdir => 1, wanted => sub { rmdir } }, $group );
    note $output;
    return ok $output =~ /^Result: PASS$/m, 'the cluster looks after itself under systemd';
}

# Below ours. It is all that the hosts see of the machine's.
sub _new_cgroup () {
    my ($top) = slurp('/proc/mounts')      =~ /^\S+ (\S+) cgroup2 /m or die "This machine has no cgroup2 mount\n";
    my ($own) = slurp('/proc/self/cgroup') =~ /^0::(.*)/m;
    my $group = "$top$own/masterha-test-$$";
    mkdir $group or die "Cannot make $group: $!\n";
    return $group;
}

1;
