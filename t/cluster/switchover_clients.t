use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Cluster;
use Test::Cluster::Util qw(slurp spew);
use Test::More;
use Test::Switchover qw(is_refused is_under paused_at state_of switch_command switch_to switches_to wait_for_session);

# What a switchover does about those who use the servers: XA clients, hooks that wait for them, backups and strangers.
# Each case leaves db1 the master.

sub succeeds ( $session, @statements ) {
    local $session->{HandleError} = undef;
    local $session->{PrintError}  = 0;
    return eval { $session->do($_) or die "$_ failed\n" for @statements; 1 } ? 1 : 0;
}

sub open_xa ( $server, $name, $marker ) {
    my $session = $server->connect('app');
    $session->do($_) for "XA START '$name'", "INSERT INTO app.marker VALUES ($marker)", "XA END '$name'";
    return $session;
}

sub has_marker ( $server, $marker ) {
    return $server->value( 'SELECT COUNT(*) FROM app.marker WHERE id = ?', $marker );
}

sub waits_for_prepared_xa ($cluster) {
    my ( $db1,    $db2 )    = $cluster->servers;
    my ( $before, $client ) = ( state_of($cluster), open_xa( $db1, 'first', -1 ) );
    $client->do(q{XA PREPARE 'first'});
    is_refused switch_to( $cluster, 'db2', '--max_write_block=0.2', '--running_updates_limit=60' ),
        qr/nothing was changed.*XA transactions are prepared.*'first','',1/s, 'one that stays prepared is a refusal';
    is_deeply state_of($cluster), $before, 'all is as it was';

    my $looks = sub () { $db1->row(q{SHOW GLOBAL STATUS LIKE 'Com_xa_recover'})->{Value} };
    my $seen  = $looks->();
    my $run =
        $cluster->spawn( switch_command( $cluster, 'db2', '--orig_master_is_new_slave', '--max_write_block=30' ) );
    wait_for 'the switch to wait', sub { $looks->() > $seen + 1 }, 10;
    $client->do(q{XA COMMIT 'first'});
    is $run->finish, 0, 'one that ends is waited for' or diag $run->log;
    ok has_marker( $db2, -1 ), 'and the new master has it';
    return switches_to( $cluster, 'db1' );
}

sub stops_open_xa ($cluster) {
    my ( $db1, $db2 ) = $cluster->servers;
    my $run = paused_at( $cluster, 'db2', 'block_writes', '--max_write_block=30' );
    my ( $prepared, $open ) = ( open_xa( $db1, 'prepared', -2 ), open_xa( $db1, 'open', -3 ) );
    $prepared->do(q{XA PREPARE 'prepared'});
    $run->signal('CONT');
    if ( !$db1->is_mariadb ) {
        wait_for 'the block', sub { !$db1->is_writable };
        ok succeeds( $prepared, q{XA COMMIT 'prepared'} ), 'one that was prepared just before the block may commit';
    }
    is $run->finish, 0, 'the switch completes' or diag $run->log;
    if ( $db1->is_mariadb ) {
        like $run->log, qr/end them on the new master: 'prepared','',1/, 'one that read_only has stopped is named';
        ok succeeds( $db2->connect('app'), q{XA COMMIT 'prepared'} ), 'and commits on the new master';
    }
    ok has_marker( $db2, -2 ), 'which has its row';
    ok !succeeds( $open, q{XA PREPARE 'open'}, q{XA COMMIT 'open'} ),
        'one that was open cannot commit on the old master';
    is_under( $cluster, 'db2' );
    return switches_to( $cluster, 'db1' );
}

sub lets_a_hook_wait_for_sessions ($cluster) {
    my ($db1) = $cluster->servers;
    my $path = spew( $cluster->dir . '/draining_hook', <<~'PERL' );
        use MHA::DBHelper;
        my %flag = map { /^--(\w+)=?(.*)/ } @ARGV;
        exit if $flag{command} ne 'stop';
        my $db = MHA::DBHelper->new;
        $db->connect( @flag{ map {"orig_master_$_"} qw(ip port user password) }, 1 );
        my $others = sub {
            my ($user) = @_;
            return @{ $db->{dbh}->selectcol_arrayref( 'SELECT id FROM information_schema.processlist
                WHERE id != CONNECTION_ID() AND user = ?', undef, $user ) };
        };
        my $wait = sub {
            my ( $user, $rounds ) = @_;
            select undef, undef, undef, 0.1 while $others->($user) && $rounds-- > 0;
            return $rounds >= 0;
        };
        $wait->( 'mha', 20 ) or die "The switchover's own session does not leave\n";
        $db->enable_read_only;
        $wait->( 'app', 53 );
        $db->execute("KILL $_") for $others->('app');
        PERL
    $cluster->write_config( default => { master_ip_online_change_script => "$^X $path" } );
    my $idle = $db1->connect('app');
    is_refused switch_to( $cluster, 'db2', '--max_write_block=0.3' ), qr/blocked for 0.3 s .* \(stop\)/,
        "a cap that was given counts the hook's time";
    my ($milliseconds) = switches_to( $cluster, 'db2' )->stdout =~ /blocked for (\d+)/;
    cmp_ok $milliseconds, '>', 5000, 'the default does not, but the report does';
    $cluster->write_config;
    return switches_to( $cluster, 'db1' );
}

sub opens_an_offline_server ($cluster) {
    my ( undef, $db2 ) = $cluster->servers;
    $db2->sql('SET GLOBAL offline_mode = ON');
    paused_at( $cluster, 'db2', 'block_writes' )->signal('INT')->signal('CONT')->finish;
    is $db2->value('SELECT @@offline_mode'), 1, 'an undo leaves it offline';
    switches_to( $cluster, 'db2' );
    ok succeeds( $db2->connect('app'), 'INSERT INTO app.marker VALUES (-4)' ), 'a client can write there';
    is_under( $cluster, 'db2' );
    return switches_to( $cluster, 'db1' );
}

sub gives_way_to_a_backup ($cluster) {
    my ( $db1, $db2, $db3 ) = $cluster->servers;
    my @lock =
          $db1->is_mariadb       ? map { "BACKUP STAGE $_" } qw(START BLOCK_COMMIT)
        : $db1->build->is_modern ? 'LOCK INSTANCE FOR BACKUP'
        :                          'FLUSH TABLES WITH READ LOCK';
    my $back_up = sub ($server) {
        my $session = $server->connect;
        $session->do($_) for @lock;
        return $session;
    };
    $cluster->catch_up;
    my ( $before, $backup ) = ( state_of($cluster), $back_up->($db3) );
    is_refused switch_to( $cluster, 'db2' ), qr/nothing was changed:\s+\S+: it is under a \w+ lock/, 'one that runs';
    $backup->disconnect;

    my $run = paused_at( $cluster, 'db2', 'block_writes' );
    $backup = $back_up->($db2);
    $run->signal('CONT')->finish;
    is_refused $run, qr/has come under a \w+ lock.*Everything was put back/, 'one that begins meanwhile';
    $backup->disconnect;
    return is_deeply state_of($cluster), $before, 'all is as it was';
}

sub names_an_unlisted_replica ($cluster) {
    $cluster->write_config( db3 => undef );
    like switch_to( $cluster, 'db2', '--dry_run' )->stdout, qr/server_id 3.* is not in the config, so it will stay/,
        'beforehand';
    like switches_to( $cluster, 'db2' )->log, qr/server_id 3.* still replicates from the old master/, 'and at the end';
    switches_to( $cluster, 'db1' );
    return $cluster->write_config;
}

my @CASES = (
    [ waits_for_prepared_xa         => 'mysql-8.0:position' ],
    [ stops_open_xa                 => qw(mysql-8.0:position mariadb:gtid) ],
    [ opens_an_offline_server       => 'mysql-8.0:position', { at_most => ['mysql'] } ],   # MariaDB has no offline_mode
    [ gives_way_to_a_backup         => qw(mysql-8.0:position mariadb:gtid) ],
    [ lets_a_hook_wait_for_sessions => 'mariadb:gtid' ],
    [ names_an_unlisted_replica     => 'mariadb:gtid' ],
);
for my $combination ( usually(qw(mysql-8.0:position mariadb:gtid)) ) {
    my $cluster = Test::Cluster->new(%$combination);
    for (@CASES) {
        my ( $case, @usual ) = @$_;
        next if !runs_on( $combination, @usual );
        subtest "$combination->{name}: " . $case =~ tr/_/ /r => sub { main->can($case)->($cluster) };
    }
}

done_testing;
