use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster qw(eventually slurp spew);

use Test::Failover qw(no_perl_noise);
use Test::More;
use Test::Peers qw(lend_sudo);
use Test::Vip   qw(client_writes holders ip mac_of remembered_mac);

# The four sample hooks as they are shipped, called by the product. The power device and sendmail are stand-ins.

needs_root 'a virtual IP';
lend_sudo();    # for arping

my $SAMPLES = "$FindBin::Bin/../../samples/scripts";

for my $combination ( usually('mariadb:position') ) {
    my $cluster = Test::Cluster->new( %$combination, servers => 2 );
    my ( $db1, $db2 ) = my @servers = $cluster->servers;
    my ( $vip, $dir ) = ( $db1->ip =~ s/\d+\z/100/r, $cluster->dir );
    my $is_master = sub ($server) {
        my $mac = mac_of($server);
        is holders( $vip, @servers ), $server->name, $server->name . ' has the address';
        ok eventually( sub { remembered_mac( $cluster->ledger->clients, $vip ) eq $mac }, 10 ), 'the client knows';
        is client_writes( $cluster, $vip ), $server->name, 'and writes there';
    };
    spew( "$dir/bin/sendmail", "#!/bin/sh\ncat >$dir/mail\n",   '755' );
    spew( "$dir/bin/agent",    "#!/bin/sh\ncat >>$dir/power\n", '755' );
    spew( "$dir/power.conf", join q{},
        map { sprintf "[%s]\nfence_agent=$dir/bin/agent\npid_file=%s\n", $_->name, $_->pid_file } @servers );
    local $ENV{PATH} = "$dir/bin:$ENV{PATH}";
    $cluster->write_config(
        fence   => 'off',
        default => {
            master_ip_failover_script      => "$SAMPLES/master_ip_failover --vip=$vip/24 --interface=eth0",
            master_ip_online_change_script => "$SAMPLES/master_ip_online_change --vip=$vip/24 --interface=eth0",
            shutdown_script                => "$SAMPLES/power_manager --conf=$dir/power.conf",
            report_script                  => "$SAMPLES/send_report --mail_to=dba\@example.com",
        }
    );
    my @switch = qw(masterha_master_switch --master_state=alive --interactive=0 --orig_master_is_new_slave);
    ip( $db1, "address add $vip/24 dev eth0" );
    is client_writes( $cluster, $vip ), 'db1', 'a client knows the way to the master';

    $db2->stop_sshd;
    my $refused = $cluster->run(@switch);
    is $refused->exit, 1, 'a switchover to a host without SSH is undone';
    like $refused->log, qr/master_ip_failover: status failed on \Q${\ $db2->ip }\E/, 'with the reason';
    $is_master->($db1);

    $db2->start_sshd;
    is $cluster->run(@switch)->exit, 0, 'with SSH it completes';
    $is_master->($db2);

    my $manager = $cluster->start_manager;
    $cluster->ledger->write(3);
    $db2->freeze;
    is $manager->finish, 0, 'a failover from a hung mysqld completes';
    ok !$db2->is_running, 'which has been killed';
    like $manager->log, qr/^fenced: yes \(shutdown_script stopped its mysqld/m, 'by power_manager';
    is slurp("$dir/power"), "action=status\n", 'whose device was only asked';
    $is_master->($db1);
    like slurp("$dir/mail"), qr/^Subject: app: MySQL Master failover db2.* succeeded$/m, 'the report is mailed';
    like slurp("$dir/mail"), qr/^loss verdict: none lost/m,                              'with the verdict';
    no_perl_noise($manager);
}

done_testing;
