use v5.26;
use warnings;
use experimental 'signatures';

# The README's masterha_init on a terminal, with the default paths, on a host that has no SSH key yet. In the test's own
# namespaces, /etc and /var/lib are scratch, and root has another home and a known password.

use FindBin;
use lib map { "$FindBin::Bin/../$_" } qw(lib node/lib t/lib);
use Test::Cluster qw(slurp spew);

use MasterHA::Config;
use Test::Cluster::Util qw(checkout);
use Test::More;

needs_root('An /etc of its own');

system( 'sh', '-ec', <<~'END', 'sh', checkout() ) == 0 or BAIL_OUT('Cannot set up /etc');
    cd /dev/shm && mkdir upper work home
    mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work overlay /etc
    mount --bind hosts /etc/hosts
    for dir in /etc/ssh /etc/mysql /var/lib; do mount -t tmpfs -o mode=755 tmpfs $dir; done
    rm -rf /etc/masterha /etc/masterha_default.cnf
    sed -i '/^root:/s|:/root:|:/dev/shm/home:|' /etc/passwd
    sed -i "s|^root:[^:]*:|root:$(openssl passwd -6 letmein):|" /etc/shadow
    mkdir -p /etc/systemd/system && cp "$1"/samples/systemd/masterha-manager* /etc/systemd/system
    END

{
    no warnings qw(once redefine);    ## no critic (ProhibitNoWarnings)
    my $usual = \&Test::Cluster::Ssh::server_config;
    *Test::Cluster::Ssh::server_config = sub (@arguments) {
        return
            "AuthorizedKeysFile /var/lib/home/.ssh/authorized_keys\nAuthenticationMethods any\nPermitRootLogin yes\n"
            . $usual->(@arguments) =~ s/^Auth.*\n//mgr;
    };
}

my $cluster = Test::Cluster->new( ( usually('mariadb:position') )[0]->%*, options => { report_host => undef } );
my $askpass = spew( $cluster->dir . '/askpass', qq{#!/bin/sh\necho letmein\n}, '755' );
my %env     = (
    HOME                => '/dev/shm/home',
    PATH                => checkout() . "/bin:$ENV{PATH}",
    SSH_ASKPASS         => $askpass,
    SSH_ASKPASS_REQUIRE => 'force',
    NO_COLOR            => 1,
    MYSQL_PWD           => undef,
    ( map { uc() . '_PASSWORD' => $cluster->password($_) } qw(mha repl) ),
);

sub shell ($lines) {
    return $cluster->run( '/bin/bash', '-c', $lines, { env => \%env } );
}

my $run = shell(<<~'END');
    type_at() { for i in $(seq 300); do grep -qs "$1" typescript && break; sleep 0.1; done; printf '%s\n' "$2"; }
    { type_at 'Password of mha' "$MHA_PASSWORD"; type_at 'Enter skips' "$REPL_PASSWORD"; } |
        script -qefc 'masterha_init --conf=/etc/masterha/app1.cnf --host=db2 --user=mha' typescript
    END
my $screen = $run->stdout =~ tr/\r//dr;
note $screen, slurp('/etc/masterha/app1.cnf');
is $run->exit, 1, 'without SSH, the check has errors';
unlike $screen, qr/\Q$env{$_}\E/, "$_ does not show" for qw(MHA_PASSWORD REPL_PASSWORD);
like $screen,   qr/^  error +db2, db3, db1 [(]warning[)]: Cannot log in over SSH/m, 'they are shown once';
like $screen,   qr/^ +systemctl enable --now masterha-manager\@app1$/m,             'the unit is named';

my $first = MasterHA::Config->load( conf => '/etc/masterha/app1.cnf' )->first;
is_deeply [ map { $first->$_ } qw(password repl_password manager_workdir) ],
    [ @env{qw(MHA_PASSWORD REPL_PASSWORD)}, '/var/lib/masterha/app1' ], 'the config has what was typed';

$run = shell( join q{}, "set -e\n", $screen =~ /^( +# on this host\n(?: {13}.*\n)+)/mg );
is $run->exit, 0, 'the lines for SSH can be pasted' or diag $run->log;
$run = shell( $screen =~ /check again:\n(.*)/ );
is $run->exit, 0, 'and then the check passes' or diag $run->log;
like $run->stdout, qr/Could fail over now: yes/, 'with nothing in the way';

done_testing;
