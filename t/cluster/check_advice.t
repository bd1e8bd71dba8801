use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster qw(slurp spew);
use Test::Daemon  qw(obstacles_of soon view_of);
use Test::DropIn  qw(checked has_findings);
use Test::More;

# The check's advice, followed to the letter.

sub remedy_of ( $check, $code ) {
    my ($finding) = grep { $_->{code} eq $code } @{ $check->{findings} };
    return $finding ? $finding->{remedy} : q{};
}

sub on_a_terminal ($cluster) {
    my $command = join ' ', $cluster->program('masterha_check_repl'), '--conf=' . $cluster->config_file,
        '--global_conf=' . $cluster->global_config_file;
    return $cluster->run( '/usr/bin/script', '-qec', $command, '/dev/null', { env => { NO_COLOR => 1 } } )->stdout =~
        tr/\r//dr;
}

sub paste_into_mysql ( $cluster, $text ) {
    my %named = map { $_->hostname => $_ } $cluster->servers;
    while ( $text =~ /^( +-- in mysql on (.*)\n(?: +[A-Z]+ .*;\n)+)/mg ) {
        my ( $sql, @servers ) = ( $1, @named{ split /, /, $2 } );
        $sql =~ s/<its password>/q{'} . $cluster->password('repl') . q{'}/ge;
        $_->run( qw(mysql -u root -S), $_->socket, { stdin => $sql } )->check for @servers;
    }
    return;
}

sub follow_the_terminal ($cluster) {
    my ( undef, $db2, $db3 ) = $cluster->servers;
    my ( $two, $three ) = map { $_->hostname } $db2, $db3;
    spew( $cluster->write_config, slurp( $cluster->config_file ) . "port=" . $db3->port . "\n", '644' );
    $_->sql('SET GLOBAL read_only = 0') for $db2, $db3;
    $db2->stop_io_thread;
    $db3->stop_sql_thread->sql_unlogged('DROP USER repl');

    my $text = on_a_terminal($cluster);
    note $text;
    unlike $text, qr/[.]pm\b|exit code|\[(?:info|warning|error)\]/, 'a terminal gets no log';
    is scalar( () = $text =~ /$_/g ), 1, "and '$_' once"
        for 'current master', 'read_only=1 is not set', 'also set on line';
    like $text, qr/^  warning  \Q$two, $three\E: read_only=1 is not set$/m, 'for both its hosts';
    like join( q{ }, $text =~ /^  (error|warning|note) /mg ), qr/\A(?:error ){3}warning(?!.*error)/, 'errors first';

    paste_into_mysql( $cluster, $text );
    $cluster->run( '/bin/sh', '-c', $text =~ /^( +# on this host\n.*\n)/m )->check;
    wait_for 'both to replicate', sub { $db2->is_replicating && $db3->is_replicating };
    has_findings( $cluster, ['warning config'], 'what it gives to paste is enough' );

    spew( $cluster->config_file, "[server1]\nhostnam=db1\n", '600' );
    like on_a_terminal($cluster), qr/\AFindings\n  error +\S+ line 2: Unknown parameter (?!.*Unknown).*NOT OK!\n\z/s,
        'a broken config';
    return;
}

for my $combination ( usually(qw(mariadb:gtid mysql-8.0:gtid)) ) {
    subtest $combination->{name} => sub {
        my $cluster = Test::Cluster->new(%$combination);
        my ( $db1, $db2, $db3 ) = $cluster->servers;
        my $run   = sub (@statements) { $db1->sql($_) for @statements; $cluster->catch_up };
        my $login = sub ($user) { $cluster->write_config( default => { user => $user, password => 'x' } ) };
        $run->(
            ( map { "CREATE USER $_ IDENTIFIED BY 'x'" } qw(weak bare member) ),
            'GRANT PROCESS, RELOAD, REPLICATION CLIENT ON *.* TO weak'
        );
        $run->('GRANT SLAVE MONITOR ON *.* TO weak') if $db1->is_mariadb;

        $login->('weak');
        my @gtids = map { $_->gtid_executed } $cluster->servers;
        my $check =
            has_findings( $cluster, [ map { "error missing_privileges $_" } qw(db1 db2 db3) ], 'too few privileges' );
        ok !$check->{if_master_died}{can_fail_over}, 'stand in the way of a failover';
        is_deeply [ map { $_->gtid_executed } $cluster->servers ], \@gtids, 'the check wrote nothing';
        $run->( remedy_of( $check, 'missing_privileges' ) =~ /(GRANT .*?);/g );
        has_findings( $cluster, [], 'its GRANT is enough' );

        my $to_stop =
            $db2->is_mariadb ? 'REPLICATION SLAVE ADMIN' : $db2->build->is_modern ? 'REPLICATION_SLAVE_ADMIN' : 'SUPER';
        $db2->sql_unlogged("REVOKE $to_stop ON *.* FROM weak");
        $check = has_findings( $cluster, ['error missing_privileges db2'], 'one replica cannot be stopped' );
        ok $check->{if_master_died}{can_fail_over}, 'so the other would be promoted';
        $db2->sql_unlogged("GRANT $to_stop ON *.* TO weak");

        my $manager = $cluster->start_manager;
        $run->('REVOKE RELOAD ON *.* FROM weak');
        ok soon( sub { obstacles_of( view_of($cluster) ) eq 'missing_privileges' } ),
            'a running manager notices a REVOKE';
        $manager->signal('TERM')->finish;

        $login->('bare');
        $run->( remedy_of( checked($cluster), 'missing_privileges' ) =~ /(GRANT .*?);/g );
        has_findings( $cluster, [], 'also for an account that could ask nothing' );

        if ( $combination->{build} ne 'mysql-5.7' ) {
            $run->( 'CREATE ROLE boss', 'GRANT ALL ON *.* TO boss', 'GRANT boss TO member' );
            $login->('member');
            like remedy_of( checked($cluster), 'missing_privileges' ), qr/SET DEFAULT ROLE/,
                'a role that is not active';
            $run->( 'SET DEFAULT ROLE boss ' . ( $db1->is_mariadb ? 'FOR' : 'TO' ) . ' member' );
            has_findings( $cluster, [], 'counts once it is' );
        }
        follow_the_terminal($cluster);
        return if !$combination->{gtid};

        $cluster->write_config;
        $run->( map { "CREATE TABLE app.$_ (id INT)" } qw(first second innocent) );
        $db3->sql('INSERT INTO app.first VALUES (1)');
        $db3->sql('FLUSH LOCAL BINARY LOGS');
        $run->('INSERT INTO app.innocent VALUES (1)');
        $db3->sql('INSERT INTO app.second VALUES (1)') for 1, 2;
        $check = has_findings( $cluster, ['warning errant_transactions db3'], 'errant transactions' );
        like remedy_of( $check, 'errant_transactions' ),
            qr/\AThey changed app[.]first, app[.]second[.] .*empty transactions/,
            'the advice begins with their tables';
    };
}

done_testing;
