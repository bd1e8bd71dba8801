use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";
use Test::Faults::Judge;
use Test::Faults::Logs;
use Test::More;

# The fault run's judge: each verdict, and each excuse with the nearest case that it does not cover.

sub Held::ids ($self) { return $self }

sub logs ( $host, @ids ) {
    return logs => { $host => bless { map { $_ => 1 } @ids }, 'Held' };
}

sub ack ( $id, $server, $sent, $time = $sent + 0.01 ) {
    return { id => $id, server => $server, sent => $sent, time => $time };
}

sub trouble ( $kind, $server, $from = 10, $until = 15 ) {
    return { kind => $kind, server => $server, from => $from, until => $until };
}

sub stored (@ids) {
    return { map { $_ => { stored_rows => 3, found => 3, parts => 3, sum => $_ } } @ids };
}

sub everywhere (@ids) {
    return contents => { map { $_ => stored(@ids) } qw(db1 db2) };
}

sub failover (%changes) {
    return failovers =>
        [ { old => 'db1', from => 11, until => 12, verdict => 'none lost', is_fenced => 1, logs => {}, %changes } ];
}

sub status ( $from, $is_good ) { return { from => $from, until => $from + 0.5, is_good => $is_good } }

# db1 crashes at 10 and is replaced by db2. All is healed at 15, and the round ends at 20.
my @ACKS  = ( ack( 1, db1 => 5 ), ack( 2, db1 => 9 ), ack( 3, db2 => 13 ), ack( 4, db2 => 19 ) );
my @CRASH = ( trouble( down => 'db1' ) );
my %SOUND = (
    ping_interval  => 0.3,
    voters         => 1,
    first_master   => 'db1',
    master         => 'db2',
    healed_at      => 15,
    ended_at       => 20,
    acks           => \@ACKS,
    promotions     => ['db2'],
    troubles       => \@CRASH,
    stops          => [ { server => 'db1', time => 11, how => 'declared dead' } ],
    statuses       => [ status( 19, 1 ) ],
    outputs        => ["[error][MasterHA/Check.pm, ln7] at last\n"],
    wanted_options => { heartbeat => 1 },
    options        => { db1       => { heartbeat => 1 } },
    failover(), everywhere( 1 .. 4 ),
);

sub judged ( $title, $kinds, %changes ) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;    ## no critic (ProhibitPackageVars)
    return is join( ' ', sort keys Test::Faults::Judge->new( %SOUND, %changes )->failures->%* ), $kinds, $title;
}

judged 'a sound failover', q{};

subtest 'two writers' => sub {
    my @late = ( acks => [ @ACKS, ack( 5, db1 => 14 ) ], everywhere( 1 .. 5 ) );
    judged 'the old master writes on',           'two_writers', @late;
    judged 'an answer that was only delayed',    q{},           @late, acks => [ @ACKS, ack( 5, db1 => 9.5, 16 ) ];
    judged 'a replica writes beside the master', 'two_writers', @late, acks => [ @ACKS, ack( 5, db3 => 14 ) ];
    judged 'the old master is promoted again', q{}, @late,
        acks       => [ @ACKS, ack( 5, db1 => 19.5 ) ],
        promotions => [qw(db2 db1)];
    judged 'that allows it one term, not two',              'two_writers', @late, promotions    => [qw(db2 db1)];
    judged 'beside a server that an operator has promoted', 'two_writers', @late, is_taken_over => 1;

    my @unfenced = ( @late, failover( is_fenced => 0 ) );
    judged 'a monitored master must be fenced', 'two_writers', @unfenced;
    judged "not one that was $_", q{}, @unfenced, troubles => [ @CRASH, trouble( $_ => 'db1', 8, 9 ) ]
        for qw(unwatched no_manager);
    judged 'unless that was long before', 'two_writers', @unfenced,
        troubles => [ @CRASH, trouble( unwatched => 'db1', 1, 2 ) ];
    judged 'or the report says that it is', 'two_writers', @late, troubles => [ @CRASH, trouble( unwatched => 'db1' ) ];
    judged 'a lease that is struck in a cut', q{}, @late,
        troubles => [ @CRASH, map { trouble( $_ => 'db1' ) } qw(no_node apart) ];
    judged 'not one that was struck long before', 'two_writers', @late,
        troubles => [ @CRASH, trouble( no_node => 'db1', 4 ), trouble( apart => 'db1' ) ];
    judged "and not $_ alone", 'two_writers', @late, troubles => [ @CRASH, trouble( $_ => 'db1' ) ]
        for qw(no_node apart);
};

subtest 'lost commits' => sub {
    my @lost   = everywhere( 1, 3, 4 );
    my $honest = sub (@logs) { return @lost, failover( verdict => 'unknown', @logs ) };
    my $with   = sub (@more) { troubles => [ @CRASH, @more ] };
    judged 'under "none lost"', 'false_status false_verdict', @lost;
    judged 'even out of reach', 'false_status false_verdict', @lost, $with->( trouble( unseen => 'db1' ) );
    judged 'but not just after a reset', q{}, @lost,
        $with->( trouble( unseen => 'db1' ), trouble( reset => 'db1', 9.8 ) );
    judged 'only one that a ping has seen', 'false_status false_verdict', @lost,
        $with->( trouble( unseen => 'db1' ), trouble( reset => 'db1', 9 ) );
    judged 'in no log',                   q{},                 $honest->( logs( db1 => 1 ) );
    judged "in the old master's binlog",  'false_status lost', $honest->( logs( db1 => 2 ) );
    judged 'whose host was out of reach', q{}, $honest->( logs( db1 => 2 ) ), $with->( trouble( unseen => 'db1' ) );
    judged 'but only before the failover', 'false_status lost', $honest->( logs( db1 => 2 ) ),
        $with->( trouble( unseen => 'db1', 1, 2 ) );
    judged "in a replica's relay log", 'false_status lost', $honest->( logs( db3 => 2 ) );
    judged 'of one that was down',     q{}, $honest->( logs( db3 => 2 ) ), $with->( trouble( down => 'db3' ) );
    judged 'after the failover',       'false_status lost', $honest->(), everywhere( 1, 2, 4 );

    my @unsynced = ( @lost, failovers => [], $with->( trouble( unsynced => 'db1', 1, 20 ) ) );
    judged 'with no failover', 'false_status lost', @lost, failovers => [];
    judged 'by a crash with no sync', q{}, @unsynced;
    judged 'although another server had the rows', 'different_data false_status lost', @unsynced,
        contents => { db1 => stored( 1 .. 4 ), db2 => stored( 1, 3, 4 ) };
    judged 'by an operator who promoted another', q{}, @lost, is_taken_over => 1;
};

subtest 'what the servers hold' => sub {
    my $with = sub ( $servers, %row ) {
        my %contents = map { $_ => stored( 1 .. 4 ) } qw(db1 db2);
        $_->{2} = { $_->{2}->%*, %row } for @contents{@$servers};
        return contents => \%contents;
    };
    judged 'twice',       'false_status repeated',       $with->( [qw(db1 db2)], stored_rows => 6 );
    judged 'in part',     'false_status partial',        $with->( [qw(db1 db2)], stored_rows => 2, found => 2 );
    judged 'other bytes', 'different_data false_status', $with->( ['db1'],       sum         => 0 );
    judged 'one too few', 'different_data false_status',
        contents => { db1 => stored( 1 .. 3 ), db2 => stored( 1 .. 4 ) };
    judged 'one too many', 'different_data false_status',
        contents => { db1 => stored( 1 .. 5 ), db2 => stored( 1 .. 4 ) };
    judged 'unacknowledged',  q{},            everywhere( 1 .. 5 );
    judged 'another channel', 'lost_options', options => { db1 => { heartbeat => 30 } };
};

subtest 'a master is stopped' => sub {
    my $after = sub (@troubles) {
        troubles => [ map { trouble( split ' ' ) } @troubles ];
    };
    judged "after only: @$_", 'healthy_master_stopped', $after->(@$_)
        for [], ['unseen db1'], ['no_manager db1'], ['apart db1'], ['down db2'], [ 'unseen db2', 'apart db1' ],
        ['down db1 12'];
    judged "after: @$_", q{}, $after->(@$_) for [ 'unseen db1', 'apart db1' ], [ 'no_manager db1', 'down db2' ];
    judged 'with half of its voters', 'healthy_master_stopped',
        voters => 2,
        $after->( 'unseen db1', 'down db2', 'down db2' );
    judged 'with fewer', q{}, voters => 2, $after->( 'unseen db1', 'down db2', 'down db3' );
    judged 'the new one', 'healthy_master_stopped', stops => [ { server => 'db2', time => 14, how => 'frozen' } ];
};

subtest 'semi-sync' => sub {
    my @loss = ( failover( verdict => 'unknown' ), everywhere( 1, 3, 4 ), ends_with_semi_sync => 1 );
    judged 'a loss although it is lossless', 'false_status lost', @loss, semi_sync => 'lossless';
    judged 'with a timeout',                 q{},                 @loss, semi_sync => 'timed';
    judged 'with a replica out of reach', q{}, @loss,
        semi_sync => 'lossless',
        troubles  => [ @CRASH, trouble( unseen => 'db3' ) ];
    judged 'off in the end', 'lost_semi_sync', semi_sync => 'timed';
};

subtest 'the end' => sub {
    my @bad = ( statuses => [ status( 19, 0 ) ] );
    judged 'no failover',           'no_failover', missed_failover => 1;
    judged 'no writer',             'no_writer',   @bad, acks   => [ @ACKS[ 0 .. 2 ] ];
    judged 'a server outside',      'not_whole',   @bad, strays => ['db3'];
    judged 'an alarm for no cause', 'bad_status',  @bad;
    judged 'a warning', 'perl_warning', outputs => [ q{}, "fine\nUse of uninitialized value at Loop.pm line 7.\n" ];
};

subtest 'a good status' => sub {
    judged 'with a server outside',      'false_status not_whole', strays   => ['db3'];
    judged 'long after the last commit', 'false_status',           statuses => [ status( 18.2, 1 ), status( 19, 1 ) ];
    judged 'soon after it',              q{},                      statuses => [ status( 17,   1 ), status( 19, 1 ) ];
    my @late = ( statuses => [ status( 18.2, 1 ), status( 19, 1 ) ] );
    judged "in a short stall after the master's return", q{}, @late,
        troubles => [ @CRASH, trouble( down => 'db2', 14, 17 ) ];
    judged 'but not in a long one', 'false_status', @late, troubles => [ @CRASH, trouble( down => 'db2', 13.2, 13.5 ) ];
    judged 'with two writers for long', 'false_status two_writers', everywhere( 1 .. 6 ),
        acks => [ @ACKS, ack( 5, db1 => 13.5 ), ack( 6, db1 => 19.8 ) ];
};

is_deeply [ Test::Faults::Logs::committed_in(<<~'END') ], [ 1, 3, 4, 6 ], 'only whole transactions are in a log';
    BEGIN
    ###   @4='id:1:ab'
    COMMIT/*!*/;
    START TRANSACTION
    ###   @4='id:2:ab'
    START TRANSACTION
    INSERT INTO app.ledger VALUES (3, 1, 1, 'id:3:ab')
    COMMIT
    XA COMMIT X'34',X'',1
    XA START X'35',X'',1
    ###   @4='id:5:ab'
    XA PREPARE X'35',X'',1
    CREATE TABLE IF NOT EXISTS app.ddl_6 (id INT)
    BEGIN
    ###   @4='id:7:ab'
    END

done_testing;
