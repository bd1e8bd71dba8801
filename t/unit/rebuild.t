use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use List::Util                  qw(shuffle);
use MasterHA::Decision::CopyFit qw(misfits);
use MasterHA::Decision::Rebuild;
use MasterHA::Decision::Rebuilding qw(counts_during_rebuild);
use Test::Property                 qw(for_all);
use Test::Snapshots                qw(MARIADB dead master server_config snapshot topology uuid);

my %LOGIN   = ( config => { repl_password => 'secret' } );
my $STOPPED = { status => { Slave_IO_Running => 'No' } };

# db2 is rebuilt, under db1.
sub decision (@servers) {
    my %more = ref $servers[-1] eq 'HASH' ? %{ pop @servers } : ();
    my %by   = map { $_->config->hostname => $_ } master( 1, %LOGIN ), snapshot(2), @servers;
    my @all  = map { $by{$_} } sort keys %by;
    return MasterHA::Decision::Rebuild->new(
        topology => topology(@all),
        target   => $by{db2},
        master   => $by{db1},
        %more
    );
}

sub names (@snapshots) {
    return join q{ }, map { $_->config->hostname } @snapshots;
}

my @SEMI_SYNC = (
    master( 1, %LOGIN, variables => { rpl_semi_sync_master_enabled => 'ON' } ),
    snapshot( 2, variables => { rpl_semi_sync_slave_status => 'ON' } )
);
my $FOREIGN = snapshot( 2, channels => [ { source => 9 } ] );
my $MASTER  = master( 1, %LOGIN );
#<<<
for my $case (
    [ q{},                    'a replica' ],
    [ q{},                    'an empty server', snapshot( 2, channels => [] ) ],
    [ is_master            => 'the master', { target => $MASTER } ],
    [ is_writable          => 'a writable server', master(2) ],
    [ same_server_id       => "an address that leads to the master", snapshot( 2, variables => { server_id => 1 }, channels => [] ) ],
    [ has_replicas         => 'a relay', snapshot( 3, channels => [ { source => 2 } ] ) ],
    [ has_replicas         => 'a source outside the config', { followers => 1 } ],
    [ q{},                    'one whose replica has been stopped', snapshot( 3, channels => [ { source => 2, %$STOPPED } ] ) ],
    [ master_read_only     => 'under a read-only master', snapshot( 1, %LOGIN, channels => [] ) ],
    [ foreign_source       => "another cluster's replica", $FOREIGN ],
    [ q{},                    'the replica of a former master', $FOREIGN, { moves => [ { old_master => { hostname => 'db9', ip => '10.0.0.9', port => 3306 } } ] } ],
    [ no_method            => 'MySQL 5.7', snapshot( 2, version => '5.7.20' ) ],
    [ q{},                    'the same with a script', snapshot( 2, version => '5.7.20', config => { rebuild_script => 'x' } ) ],
    [ no_login             => 'without repl_password', master(1) ],
    [ last_semi_sync_replica => 'the only one that acknowledges', @SEMI_SYNC, { acknowledgers => 1 } ],
    [ q{},                    'one of two', @SEMI_SYNC, { acknowledgers => 2 } ],
)
#>>>
{
    my ( $codes, $name, @servers ) = @$case;
    is join( q{ }, map { $_->code } decision(@servers)->refusals ), $codes, $name;
}
is decision( snapshot( 2, version => MARIADB ) )->method, 'mariadb-backup', "MariaDB's method";
is decision()->method,                                    'clone',          "MySQL's";

my $GTIDS = master( 1, %LOGIN, gtids => uuid(1) . ':1-9' );
my $MOVE  = { moves => [ { commit => { start_gtids => uuid(1) . ':1-5' } } ] };
#<<<
for my $case (
    [ undef,                  snapshot(3) ],
    [ 'does not answer',      dead(3) ],
    [ 'does not replicate',   snapshot( 3, channels => [] ) ],
    [ 'does not run',         snapshot( 3, channels => [$STOPPED] ) ],
    [ 'delayed',              snapshot( 3, channels => [ { status => { SQL_Delay => 60 } } ] ) ],
    [ 'writable',             snapshot( 3, variables => { read_only => 'OFF' } ) ],
    [ 'other sources',        snapshot( 3, channels => [ {}, { source => 9, name => 'b' } ] ) ],
    [ 'leaves out',           snapshot( 3, channels => [ { status => { Replicate_Ignore_DB => 'x' } } ] ) ],
    [ undef,                  map { snapshot( $_, channels => [ { status => { Replicate_Ignore_DB => 'x' } } ] ) } 2, 3 ],
    [ 'runs 8.0.34',          snapshot( 3, version => '8.0.34' ) ],
    [ undef,                  snapshot( 2, version => '8.0.37' ), snapshot( 3, version => '8.0.40' ) ],
    [ 'runs 8.4.2',           snapshot( 2, version => '8.0.37' ), snapshot( 3, version => '8.4.2' ) ],
    [ 'the master lacks',     $GTIDS, snapshot( 3, gtids => uuid(1) . ':1-9,' . uuid(3) . ':1' ) ],
    [ 'has not caught up',    $GTIDS, snapshot( 3, gtids => uuid(1) . ':1-4' ), $MOVE ],
    [ undef,                  $GTIDS, snapshot( 3, gtids => uuid(1) . ':1-5' ), $MOVE ],
    [ 'is odd',               snapshot(3), { unfit => { '10.0.0.3:3306' => 'it is odd' } } ],
)
#>>>
{
    my ( $why, @servers ) = @$case;
    my $decision = decision(@servers);
    my $said     = $decision->objection( $decision->topology->snapshot('10.0.0.3:3306') );
    defined $why ? like( $said, qr/\Q$why/, "a donor: $why" ) : is( $said, undef, 'a donor that fits' );
    is scalar( grep { $_->config->hostname eq 'db3' } $decision->donors ), defined $why ? 0 : 1,
        'is listed accordingly';
}

my @replicas = (
    snapshot( 3, config   => { candidate_master => 1 } ),
    snapshot( 4, channels => [ { status => { Seconds_Behind_Master => 5 } } ] ),
    snapshot(5), snapshot( 6, config => { no_master => 1 } ),
);
for_all 'the least needed replica comes first and the master last, in any order of the config', 20, sub () {
    my $target = snapshot(2);
    my $order  = names(
        MasterHA::Decision::Rebuild->new(
            topology => topology( shuffle $MASTER, $target, @replicas ),
            target   => $target,
            master   => $MASTER
        )->donors
    );
    return $order eq 'db6 db5 db4 db3 db1' ? undef : $order;
};

sub misfit_codes (%changes) {
    my %side = ( formats => { innodb_page_size => 16_384 }, obstacles => [], outer_files => [] );
    my %target =
        ( %side, config => server_config(2), free_bytes => 2e9, unit => 'mysql.service', outer_engine_dirs => [] );
    my %donor = (
        %side,
        config      => server_config(3),
        data_bytes  => 1e9,
        lost_tables => [],
        lacks       => [],
        takes_login => 1
    );
    return join q{ },
        map { $_->code } misfits(
        method  => 'clone',
        servers => $changes{servers} // [],
        target  => { %target, %{ $changes{target} // {} } },
        donor   => { %donor,  %{ $changes{donor}  // {} } }
        );
}

my %COMMANDS = map { ( "mysqld_${_}_command" => $_ ) } qw(stop start);
#<<<
for my $case (
    [q{}],
    [ no_space           => target => { free_bytes => 1.1e9 } ],
    [ loses_tables       => donor  => { lost_tables => ['app.t (MyISAM)'] } ],
    [ missing_privileges => donor  => { lacks => ['SUPER'] } ],
    [ events_denied      => donor  => { events_denied => 'you need SET USER' } ],
    [ other_accounts     => donor  => { takes_login => 0 } ],
    [ other_format       => donor  => { formats => { innodb_page_size => 8192 } } ],
    [ outside_datadir    => donor  => { outer_files => ['/mnt/t.ibd'] } ],
    [ outside_datadir    => target => { outer_engine_dirs => ['innodb_undo_directory=/undo'] } ],
    [ datadir            => target => { obstacles => ['not ours'] } ],
    [ starts_writable    => target => { why_writable => 'fence is off' } ],
    [ runs_events        => target => { runs_events => 1 }, donor => { has_events => 1 } ],
    [ q{},                  target => { runs_events => 1 } ],
    [ no_service         => target => { unit => undef } ],
    [ q{},                  target => { unit => undef, config => server_config( 2, %COMMANDS ) }, servers => [ server_config( 1, %COMMANDS ) ] ],
    [ shared_command     => target => { config => server_config( 2, %COMMANDS ) }, servers => [ server_config( 1, %COMMANDS, ip => '10.0.0.2', port => 3307 ) ] ],
)
#>>>
{
    my ( $codes, %changes ) = @$case;
    is misfit_codes(%changes), $codes, $codes ? "a copy is refused: $codes" : 'a copy fits';
}

#<<<
for my $case (
    [ 0, 'while it is down', dead(2) ],
    [ 0, 'or stopped', snapshot( 2, channels => [$STOPPED] ) ],
    [ 0, 'or has no channel', snapshot( 2, channels => [] ) ],
    [ 1, 'but once it receives', snapshot(2) ],
    [ 1, 'or someone has promoted it', master(2), snapshot( 3, channels => [ { source => 2 } ] ) ],
)
#>>>
{
    my ( $counts, $name, @servers ) = @$case;
    is 0 + counts_during_rebuild( topology( $MASTER, @servers ), $servers[0] ), $counts, "a failover counts it: $name";
}

done_testing;
