use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster  qw(slurp spew);
use Test::DropIn   qw(checked has_findings cause_of);
use Test::Failover qw(spread_replicas no_perl_noise);
use Test::More;

# TLS for the manager and for replication, and passwords that break quoting.

my $AWKWARD = qq{!^*\$#;='"\\ x\xc3\xa9\xe2\x82\xac`%};

sub logins ($server) {
    return $server->value(
        q{SELECT COUNT(*) FROM mysql.general_log WHERE command_type = 'Connect' AND argument LIKE '%mha%'});
}

sub set_account ( $cluster, $user, $password, $requirement ) {
    my $literal = q{'} . $password =~ s/(['\\])/$1$1/gr . q{'};
    $_->sql_unlogged( 'SET NAMES utf8mb4', "ALTER USER $user IDENTIFIED BY $literal REQUIRE $requirement" )
        for grep { $_->is_running } $cluster->servers;
    return;
}

# The TLS of the MySQL 5.7 build is too old for current client libraries.
for my $combination ( usually( 'mariadb:position', { at_most => [qw(mariadb mysql-8.0+)] } ) ) {
    my $without_tls = {
        $combination->{build} eq 'mariadb'
        ? map { ( "ssl_$_" => undef ) } qw(ca cert key)
        : ( tls_version => '""' )
    };
    my $cluster = Test::Cluster->new(
        %$combination,
        tls            => 1,
        servers        => 4,
        server_options => { db4 => $without_tls },
        sources        => { db4 => undef }
    );
    my ( $db1, $db2, $db3, $db4 ) = $cluster->servers;
    my %tls = ( ssl_mode => 'verify_identity', ssl_ca => $cluster->tls->{ca} );

    subtest "$combination->{name}: never plain text" => sub {
        $db4->sql(q{SET GLOBAL log_output = 'TABLE', GLOBAL general_log = 1});
        for my $mode (qw(required verify_ca verify_identity)) {
            $cluster->write_config( default => { %tls, ssl_mode => $mode } );
            my $check =
                has_findings( $cluster, ['error server_refuses db4'], "$mode: only the server without TLS is refused" );
            like cause_of( $check, 'server_refuses' ), qr/does not support it/, 'with the cause';
        }
        is logins($db4), 0, 'it was sent no login';

        my $libraries = $cluster->dir . '/no_driver';
        spew( "$libraries/DBD/MariaDB.pm", "die 'not installed';\n" );
        like cause_of( checked( $cluster, { env => { PERL5LIB => join ':', $libraries, $ENV{PERL5LIB} // () } } ),
            'server_refuses' ),
            qr/install DBD::MariaDB|does not support it/, 'nor by a driver that cannot enforce TLS';
        is logins($db4), 0, 'no login either';

        $cluster->write_config( default => { ssl_ca => $tls{ssl_ca} }, db4 => undef );
        has_findings( $cluster, [ map { "warning tls_unused db$_" } 1 .. 3 ],
            'ssl_ca without ssl_mode is pointed out' );
    };

    subtest "$combination->{name}: certificates" => sub {
        $cluster->write_config(
            default => \%tls,
            db1     => { ssl_ca   => $cluster->tls->{ca} =~ s/ca[.]pem\z/missing.pem/r },
            db2     => { ssl_ca   => $cluster->tls->{cert} },
            db3     => { hostname => 'alias', ip => $db3->ip, ssh_host => $db3->hostname },
            db4     => undef
        );
        my @servers = @{ checked($cluster)->{servers} };
        like $servers[0]{error}, qr/cannot read ssl_ca=/, 'a missing CA file';
        like $servers[1]{error}, qr/certificate/,         'another authority';
        is_deeply [ map { $_->{state} } @servers ], [qw(refusing refusing alive)],
            'are no death; and an address can stand in for a name';
        return if !$cluster->can_partition;

        spew( '/dev/shm/hosts', slurp('/dev/shm/hosts') . $db3->ip . " alias\n" );
        like checked($cluster)->{servers}[2]{error}, qr/must come from ssl_ca and name alias/,
            'a name that is not in the certificate';
    };

    subtest "$combination->{name}: a failover, with client certificates and awkward passwords" => sub {
        set_account( $cluster, mha  => $AWKWARD, 'X509' );
        set_account( $cluster, repl => $AWKWARD, 'SSL' );
        my $hook   = $cluster->hook;
        my %login  = ( password => $AWKWARD, repl_password => $AWKWARD, master_ip_failover_script => $hook->command );
        my %client = ( ssl_cert => $cluster->tls->{cert}, ssl_key => $cluster->tls->{key} );
        $cluster->write_config(
            fence   => 1,
            default => { %login, %tls, %client },
            db2     => { ssl_mode         => 'required' },
            db3     => { candidate_master => 1 },
            db4     => undef
        );
        has_findings( $cluster, [], 'the check' );

        my $manager = $cluster->start_manager;
        spread_replicas($cluster);
        $db1->crash;
        is $manager->finish, 0, 'exit code';
        $cluster->is_intact( master => 'db3', replicas => ['db2'] );
        is $db2->replica_status->{Master_SSL_Allowed}, 'Yes', 'the replica still uses TLS';
        my ($start) = $hook->calls('start');
        is $start->{env}{MASTERHA_NEW_MASTER_PASSWORD}, $AWKWARD, 'the hook gets every byte';
        is $start->{options}{new_master_password}, qq{\\!\\^\\*\\\$\\#\\;='\\"\\\\\\ x\xc3\xa9\xe2\x82\xac\\`%},
            "and MHA's escaped form";
        unlike $manager->log, qr/\xe2\x82\xac/, 'the log none';
        no_perl_noise($manager);

        set_account( $cluster, mha => $AWKWARD, 'NONE' );
        $cluster->write_config( default => \%login, db1 => undef, db4 => undef );
        has_findings( $cluster, ['warning recent_failover'], 'the other driver logs in with that password too' );
    };
}

done_testing;
