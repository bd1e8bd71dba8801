use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib", map { "$FindBin::Bin/../../$_" } qw(lib node/lib);

use MasterHA::Decision::Lineage;
use MasterHA::State::Journal;
use Test::Files qw(scratch write_file);
use Test::Http  qw(move_facts state_of write_move);
use Test::More;

# What the work dir gives back: the same bytes, in the order of events, and no kind of entry pushed out by another.

use constant JOURNAL => 'MasterHA::State::Journal';

sub with_clock ( $seconds, $microseconds, $code ) {
    no warnings 'redefine';    ## no critic (ProhibitNoWarnings)
    local *Time::HiRes::gettimeofday = sub () { ( $seconds, $microseconds ) };
    return $code->();
}

subtest 'bytes stay bytes' => sub {
    my ( $state, $name ) = ( state_of('bytes'), "caf\xC3\xA9-bin" );
    $state->directory;

    # As 1.0 wrote it.
    write_file( $state->path('journal.json'),
        qq({"format": 1, "$name": [{"file": "$name", "pos": 4}], "wide": "\\u20ac"}) );
    my $data = JOURNAL->find($state)->data;
    my ($key) = grep { /caf/ } keys %$data;
    is_deeply [ $key, $data->{$key}[0]{file}, $data->{wide} ], [ $name, $name, "\xE2\x82\xAC" ], 'the same';
    write_file( scratch($name), q{} );
    ok -e scratch($_), 'and the system takes them for that' for $key, $data->{$key}[0]{file};
};

subtest 'a clock that steps back' => sub {
    my $state = state_of('clock');
    my $move  = sub ($name) { write_move( clock => failover => move_facts(), reason => $name ) };
    with_clock( 1_800_000_000, 999_999, sub () { $move->('first') } );
    with_clock( 1_799_999_880, 0,       sub () { $move->($_) for qw(second third) } );
    is_deeply [ map { $_->{reason} } JOURNAL->history($state) ], [qw(third second first)], 'changes no order';
    is( MasterHA::Decision::Lineage->new( history => [ JOURNAL->history($state) ] )->last_move->{reason},
        'third', 'nor the master' );
    is JOURNAL->last_move($state)->{started_at}, 1_799_999_880, 'the times are what the clock said';

    my $rejoin = with_clock( 1_800_000_500, 0, sub () { JOURNAL->draft( $state, 'rejoin' ) } );
    $rejoin->file( JOURNAL->rejoin_file('192.0.2.1:3306') );
    $rejoin->note;
    with_clock( 1_799_999_900, 0, sub () { $move->('fourth') } );
    cmp_ok JOURNAL->last_move($state)->{id}, 'gt', $rejoin->id, 'a move comes after a rejoin that is unfinished';
};

subtest 'rejoins and aborted failovers push no failover out' => sub {
    my $state = state_of('kinds');
    write_move( kinds => failover => move_facts(), reason => 'real' );
    write_move( kinds => rejoin   => server => { id => 'once' } );
    write_move( kinds => rejoin   => server => { id => 'often' } ) for 0 .. JOURNAL->KEPT_ENTRIES;
    is JOURNAL->last_move($state)->{reason}, 'real', 'of what is shown';
    write_move( kinds => failover => reason => 'aborted' ) for 0 .. JOURNAL->KEPT_ENTRIES;

    my $count = sub (@entries) {
        my %count;
        $count{ $_->{reason} // $_->{server}{id} }++ for @entries;
        return \%count;
    };
    is_deeply $count->( JOURNAL->history($state) ), { real => 1, once => 1, often => 200, aborted => 200 },
        'of what is kept';
    is_deeply $count->( map { $state->load( history => $_ ) } JOURNAL->latest_files( $state, 10 ) ),
        { real => 1, once => 1, often => 10, aborted => 10 }, 'or of what is mirrored';
};

done_testing;
