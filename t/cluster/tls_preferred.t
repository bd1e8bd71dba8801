use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::Cluster                        qw(spew);
use Test::DropIn                         qw(has_findings cause_of);
use Test::Failover                       qw(spread_replicas no_perl_noise);
use Test::More;

use MasterHA::Node::Probe::Write;
use MasterHA::Node::Purge::Replica;
use MasterHA::Node::Replay;
use MHA::DBHelper;

# With no ssl_mode, TLS is used wherever it is offered.

# Starts it again with these arguments, and lets it follow its master.
sub restart ( $server, @arguments ) {
    $server->shutdown;
    $server->start( arguments => \@arguments );
    wait_for 'its receiver', sub { $server->replica_status->{Slave_IO_Running} eq 'Yes' };
    return;
}

sub demand ( $cluster, $requirement ) {
    $_->sql_unlogged("ALTER USER mha REQUIRE $requirement") for $cluster->servers;
    return;
}

sub login ( $cluster, $server ) {
    return ( host => $server->ip, port => $server->port, user => 'mha', password => $cluster->password('mha') );
}

# The TLS of the MySQL 5.7 build is too old for current client libraries.
for my $combination ( usually( 'mariadb:position', { at_most => [qw(mariadb mysql-8.0+)] } ) ) {
    my $is_mariadb = $combination->{build} eq 'mariadb';
    my $cluster    = Test::Cluster->new( %$combination, tls => 1 );
    my ( $db1, $db2, $db3 ) = $cluster->servers;
    spew( $cluster->dir . "/without_$_/DBD/$_.pm", "die 'not installed';\n" ) for qw(mysql MariaDB);
    my %only =
        map { $_->[0] => { env => { PERL5LIB => join ':', $cluster->dir . "/without_$_->[1]", $ENV{PERL5LIB} // () } } }
        [qw(mysql MariaDB)], [qw(MariaDB mysql)];
    my %config = ( fence => 1, db2 => { candidate_master => 1 } );
    $cluster->write_config(%config);

    subtest "$combination->{name}: every login takes the offer" => sub {
        demand( $cluster, 'SSL' );
        has_findings( $cluster, [], "DBD::$_", $only{$_} ) for sort keys %only;
        ok !-e $cluster->workdir . '/app.state', 'a check makes no state directory';

        my %login = login( $cluster, $db3 );
        ok( MHA::DBHelper->new->connect( @login{qw(host port user password)} ), 'MHA::DBHelper' );
        ok( MasterHA::Node::Purge::Replica->connect( \%login ),                 'purge_relay_logs' );
        like( MasterHA::Node::Replay->new( { %login, keeps_tls => 1 } )->query(q{SHOW STATUS LIKE 'Ssl_version'}),
            qr/TLS/, 'the replay' );
        like MasterHA::Node::Probe::Write::try_write( %login, timeout => 20 )->{detail}, qr/infra/, 'a witness';

        $cluster->write_config( %config, db3 => { ssl_mode => 'disabled' } );
        has_findings(
            $cluster,
            [ 'error server_refuses db3', 'warning no_majority' ],
            'ssl_mode=disabled is the way back'
        ) if $is_mariadb;
        $cluster->write_config(%config);
        demand( $cluster, 'NONE' );
    };

    subtest "$combination->{name}: plain text is never used in silence" => sub {
        $cluster->start_manager->signal('TERM');
        $_->finish for $cluster->commands->@*;

        restart( $db3, $is_mariadb ? '--skip-ssl' : '--tls-version=' );
        has_findings( $cluster, ['warning tls_lost db3'], "a later run remembers, with DBD::$_", $only{$_} )
            for sort keys %only;
        my $switch = $cluster->run( 'masterha_master_switch', qw(--master_state=alive --interactive=0 --dry_run) );
        like $switch->log . $switch->stdout . $switch->stderr,
            $cluster->with_hostnames(qr/warning.*db3.*has offered TLS before/),
            'a switchover warns';
        $cluster->write_config( %config, db3 => { ssl_mode => 'disabled' } );
        has_findings( $cluster, [], 'unless it is meant' );
        $cluster->write_config(%config);
        return if !$is_mariadb;

        restart( $db3, '--tls-version=TLSv1.1' );
        for my $driver ( sort keys %only ) {
            my $check = has_findings( $cluster, ['warning tls_failed db3'], "a failed handshake, DBD::$driver",
                $only{$driver} );
            like cause_of( $check, 'tls_failed' ), qr/handshake fails [(].*(?:TLS|SSL)/, 'with its cause';
        }

        my ( %login, @warnings ) = login( $cluster, $db3 );
        local $SIG{__WARN__} = sub ($text) { push @warnings, $text };
        ok( MHA::DBHelper->new->connect( @login{qw(host port user password)} ), 'MHA::DBHelper goes on' );
        ok( MasterHA::Node::Replay->new( {%login} ),                            'and so does a replay' );
        ok( MasterHA::Node::Purge::Replica->connect( \%login ),                 'and purge_relay_logs' );
        is scalar( grep { /plain text/ } @warnings ), 3, 'each with a warning';
        ok !eval { MasterHA::Node::Replay->new( { %login, keeps_tls => 1 } ) }, 'but not where the manager has TLS';
        ok MasterHA::Node::Probe::Write::try_write( %login, timeout => 20 )->{handshake_failure}, 'a witness tells';
    };

    subtest "$combination->{name}: a failover, with TLS to some servers" => sub {
        my $manager = $cluster->start_manager;
        spread_replicas($cluster);
        $db1->crash;
        is $manager->finish, 0, 'exit code';
        $cluster->is_intact( master => 'db2', replicas => ['db3'] );
        no_perl_noise($manager);
    };
}

done_testing;
