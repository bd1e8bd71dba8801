use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster  qw(slurp);
use Test::DropIn   qw(findings_of has_findings cause_of);
use Test::Failover qw(no_perl_noise report_line);
use Test::More;

# The least-privilege account, made with the very statements of the manual.
sub documented_statements ($build) {
    my $heading = $build eq 'mariadb' ? 'MariaDB' : $build eq 'mysql-5.7' ? 'MySQL 5.7' : 'MySQL 8';
    my ($block) = slurp("$FindBin::Bin/../../docs/accounts.md") =~ /^### \Q$heading\E.*?^```sql\n(.*?)^```/ms;
    return split /;\n/, $block;
}

for my $combination ( usually(qw(mariadb:gtid mysql-8.4:gtid)) ) {
    subtest $combination->{name} => sub {
        my $cluster = Test::Cluster->new(
            %$combination,
            semi_sync        => 1,
            parallel_workers => 4,
            options          => { relay_log_purge => 1 }
        );
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my @statements = documented_statements( $combination->{build} );
        $db1->sql($_) for @statements;
        $cluster->catch_up;
        my %login   = ( user => 'masterha', password => 'change-me' );
        my @purging = $combination->{gtid} ? () : map { "warning relay_log_purge $_" } qw(db2 db3);

        $db2->sql_unlogged(
            map { "REVOKE $_ FROM masterha" } 'RELOAD ON *.*',
            'SELECT ON mysql.*',
            $db2->is_mariadb ? () : 'SELECT ON performance_schema.*'
        );
        $cluster->write_config( default => \%login, db3 => { disable_log_bin => 1 } );
        my $check = has_findings(
            $cluster,
            [ @purging, 'error missing_privileges db2', 'warning cannot_replay db3' ],
            'too few privileges'
        );
        like cause_of( $check, 'missing_privileges' ),
            $db2->is_mariadb ? qr/lacks RELOAD\z/ : qr/lacks RELOAD, SELECT ON performance_schema/, 'are named';
        ok scalar( grep { $_ eq 'note accounts_hidden db2' } findings_of( $cluster, $check ) ),
            'and so is the check that was left out';
        $db2->sql_unlogged( grep { /\AGRANT/ } @statements );

        $cluster->write_config( fence => 1, default => \%login, db3 => { candidate_master => 1 } );
        has_findings( $cluster, \@purging, 'the documented ones pass' );
        my $manager = $cluster->start_manager;
        $cluster->ledger->write(3);
        $cluster->can_partition ? $cluster->catch_up->tear_relay_log('db3') : $cluster->hold('db3');
        $cluster->ledger->write(3);
        $db1->crash;

        # A STOP inside the torn transaction would take MySQL a minute.
        is $manager->finish(40), 0, 'and are enough for a failover';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        is report_line( $manager, 'loss verdict' ), 'none lost', 'the verdict';
        unlike $manager->log, qr/denied|\[error\]/, 'nothing was denied';
        no_perl_noise($manager);

        $cluster->heal;
        $db1->start;
        my $rejoin = $cluster->run( 'masterha_rejoin', '--host=' . $db1->hostname, '--port=' . $db1->port );
        is $rejoin->exit, 0, 'for a rejoin';
        $cluster->is_intact( master => 'db3', replicas => [qw(db1 db2)] );

        my @switch = (
            qw(masterha_master_switch --master_state=alive --interactive=0 --orig_master_is_new_slave),
            '--new_master_host=' . $db2->hostname,
            '--new_master_port=' . $db2->port
        );
        my $switch = $cluster->run(@switch);
        is $switch->exit, 0, 'and for a switchover';
        $cluster->is_intact( master => 'db2', replicas => [qw(db1 db3)] );
        unlike $rejoin->log . $switch->log, qr/denied|\[error\]/, 'nothing was denied';

        my $definers =
              $db2->is_mariadb                 ? 'SET USER, BINLOG ADMIN, SUPER'
            : $db2->build->name eq 'mysql-8.0' ? 'SET_USER_ID'
            : $db2->build->is_modern           ? 'SET_ANY_DEFINER'
            :                                    'USAGE';
        push @switch, '--new_master_host=' . $db3->hostname, '--new_master_port=' . $db3->port;
        $db2->sql('CREATE EVENT app.nightly ON SCHEDULE EVERY 1 DAY STARTS NOW() + INTERVAL 1 DAY DO SELECT 1');
        $cluster->catch_up;

        if ( $definers ne 'USAGE' ) {
            my $refused = $cluster->run(@switch);
            is $refused->exit, 1, 'without the grant for events a switchover is refused';
            like $refused->log, qr/could not move the events/, 'and says why';
        }
        $db2->sql($_)
            for "GRANT $definers ON *.* TO masterha", 'GRANT CREATE, SELECT, INSERT, UPDATE ON infra.* TO masterha';
        $cluster->catch_up;
        is $cluster->run(@switch)->exit,                                0,         'with it';
        is $db3->value('SELECT status FROM information_schema.events'), 'ENABLED', 'they move';

        $cluster->write_config( default => { %login, ping_type => 'INSERT' } );
        $manager = $cluster->start_manager;
        ok $db3->value('SELECT val FROM infra.chk_masterha'), 'and with that for INSERT pings, they work';
        $manager->signal('TERM')->finish;

        $db3->sql('REVOKE SUPER ON *.* FROM masterha') if $db3->is_mariadb;
        $cluster->write_config( default => { %login, ping_interval => 20 } );
        $manager = $cluster->start_manager;
        wait_for 'the fence to be armed', sub { -e $db3->local_path( $db3->fence_file ) };
        $db3->shutdown( drop_replicas => 1 )->start;
        $manager->wait_for_log(qr/nobody was promoted. It is writable again/);
        $cluster->is_intact( master => 'db3', replicas => [qw(db1 db2)], name => 'a restarted master is reopened' );
        is_deeply [ $db3->rows('SHOW ALL SLAVES STATUS') ], [], 'with no channel left on it' if $db3->is_mariadb;
        $manager->signal('TERM')->finish;
    };
}

done_testing;
