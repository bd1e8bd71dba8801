package Test::Peers;
use v5.26;
use warnings;
use experimental 'signatures';

# Other people's programs, which t/setup unpacks into the cache.

use Exporter 'import';
use Test::Cluster::Sandbox;
use Test::Cluster::Util qw(cache_dir checkout give_up spew);
use Test::More;

our @EXPORT_OK = qw(peer need_peer lend_sudo allow_sudo AS_NOBODY);

use constant AS_NOBODY => qw(setpriv --reuid=65534 --regid=65534 --clear-groups);

my $PEERS = cache_dir() . '/peers';
my $LENT  = '/dev/shm/lent';

# The words that run it, or nothing if it is missing.
sub peer ($name) {
    my ($program) = grep { -x } map { "$PEERS/usr/$_/$name" } qw(bin sbin) or return;
    my @libraries = grep { -d } "$PEERS/usr/lib", glob "$PEERS/usr/lib/*-linux-*";
    return 'env', 'LD_LIBRARY_PATH=' . join( ':', @libraries ), $program;
}

# Skips the test or subtest without it, except in CI.
sub need_peer ($name) {
    my @command = peer($name);
    return @command                           if @command;
    give_up("There is no $name: run t/setup") if $ENV{CI};
    return plan skip_all => "there is no $name: run t/setup";
}

# Lays sudo, arping and masterha_node over /usr and /etc, in the test's own mount namespace. Call it before making hosts.
sub lend_sudo () {
    give_up('sudo is lent only inside the sandbox') if !Test::Cluster::Sandbox::is_active();
    need_peer('sudo');
    spew( "$LENT/etc/sudoers",
        "Defaults !use_pty, !syslog, !pam_session, !pam_setcred, !pam_acct_mgmt, !fqdn\n" . "\@include $LENT/rules\n",
        '440' );
    allow_sudo();
    my $script = <<~'END';
        cd "$1"
        mkdir -p usr/bin usr/libexec merged
        cp "$2/usr/bin/sudo" "$2/usr/bin/arping" usr/bin
        cp -r "$2/usr/libexec/sudo" usr/libexec
        cp -r "$3/node" usr/libexec/masterha
        ln -s ../libexec/masterha/bin/masterha_node usr/bin
        chmod -R a+rX usr
        chmod u+s usr/bin/sudo
        mount -t overlay -o "lowerdir=$1/usr:/usr" overlay /usr
        mount -t overlay -o "lowerdir=$1/etc:/etc" overlay merged
        for name in hosts ssh mysql; do mount --bind /etc/$name merged/$name; done
        mount --rbind merged /etc
        END
    system( 'sh', '-ec', $script, 'lend', $LENT, $PEERS, checkout() ) == 0 or give_up('Cannot lend sudo');
    return;
}

# From now on, nobody may run exactly these without a password.
sub allow_sudo (@commands) {
    return spew( "$LENT/rules", join( q{}, map { 'nobody ALL=(root) NOPASSWD: ' . s/:/\\:/gr . "\n" } @commands ),
        '440' );
}

1;
