#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../lib", "$FindBin::Bin/../../node/lib";
use MasterHA::Node::Position qw(compare_positions);
use Test::Logs               qw(:all);
use Test::More;

# Whatever happens to a file, what comes out is a prefix of the true transactions, and a short one is flagged.

seed();

# The files used here have checksums. The seed picks the server for each case; MASTERHA_TEST_ALL_LOGS=1 takes them all.
my %CASES = (
    'a binlog in the middle' => sub {
        my ( $sample, @held ) = @_;
        damage( $sample->{binlog}, "$sample->{dir}/bin.000002", \@held, range(@held), 'problem' );
    },
    'relay logs in the middle, with a reconnect inside a transaction' => sub {
        my ( $sample, @held ) = @_;
        splice @held, 0, 1;
        splice @held, 4;
        damage( $sample->{relay}, "$sample->{dir}/relay.00000$_", \@held, range(@held), 'problem' ) for 5, 6;
    },
    'a relay log that holds only a rotation' => sub {
        my ( $sample, @held ) = @_;
        damage( $sample->{relay}, "$sample->{dir}/relay.000003", [ @held[ 0, 1 ] ], range( @held[ 0, 1 ] ), 'problem' );
    },
    'the newest relay log' => sub {
        my ( $sample, @held ) = @_;
        unlink grep { !/00000[1-5]\z/ } glob "$sample->{dir}/relay.*";
        my $path = "$sample->{dir}/relay.000005";
        truncate $path, ( -s $path ) - length( ( split_events( slurp($path) ) )[-1] );
        damage( $sample->{relay}, $path, [ @held[ 1, 2 ] ], range( @held[ 1, 2 ] ), 'problem' );
    },
    'the binlog in use' => sub {
        my ($sample) = @_;
        my @newest = grep { $_->{file} eq 'bin.000006' } @{ $sample->{transactions} };
        damage( $sample->{binlog}, "$sample->{dir}/bin.000006", \@newest, [ at( 6, 4 ) ], 'torn' );
    },
    'a newest binlog that was closed' => sub {
        my ($sample) = @_;
        my @newest   = grep { $_->{file} eq 'bin.000004' } @{ $sample->{transactions} };
        unlink map { "$sample->{dir}/bin.00000$_" } 5, 6;
        spew( "$sample->{dir}/bin.index", map { "./bin.00000$_\n" } 1 .. 4 );
        damage( $sample->{binlog}, "$sample->{dir}/bin.000004", \@newest, [ at( 4, 4 ) ], 'problem' );
    },
);

my @samples = samples();
for my $case ( sort keys %CASES ) {
    for my $name ( $ENV{MASTERHA_TEST_ALL_LOGS} ? @samples : $samples[ rand @samples ] ) {
        my $sample = sample($name);
        my @all    = @{ $sample->{transactions} };
        my @second = grep { $all[$_]{file} eq 'bin.000002' } keys @all;
        subtest "$name: $case" => sub { $CASES{$case}->( $sample, @all[ $second[0] - 1 .. $second[-1] + 1 ] ) };
    }
}
done_testing;

sub range {
    my @held = @_;
    return [ start_of( $held[0] ), end_of( $held[-1] ) ];
}

sub damage {
    my ( $logs, $path, $held, $range, $truncation_is ) = @_;
    my $original = slurp($path);
    my $file     = $path =~ s{.*/}{}r;
    my %count_of = map { events_of( $logs, @$held[ 0 .. $_ - 1 ] ) => $_ } 0 .. @$held;
    my $judge    = sub {
        my ( $bytes, $may_be_short ) = @_;
        spew( $path, $bytes );
        my $answer = cut( $logs, @$range );
        my $count  = $count_of{ events_in( $answer->{piece} ) } // return 'not a prefix';
        return 'miscounted' if $answer->{transactions} != $count;
        return 'claims more than it holds'
            if $count < @$held && compare_positions( $answer->{end}, start_of( $held->[$count] ) ) > 0;
        return "unclear: $answer->{problem}" if ( $answer->{problem} // 'offset 0: ' ) !~ /offset \d+: |bin[.]\d+:\d+ /;
        return if $count == @$held || $answer->{problem} || $may_be_short->( $answer, $count );
        return 'short, and not flagged';
    };
    local $SIG{__WARN__} = sub { fail "warning: @_" };
    is $judge->( $original, sub { 0 } ), undef, "$file is whole to begin with";

    # The file in use may end between two transactions, or in its header; elsewhere it is torn.
    my %is_boundary = map { $_ => 1 } map { @$_{qw(start end)} } @$held;
    my @wrong       = map {
        my $size         = $_;
        my $may_be_short = sub {
            my ( $answer, $count ) = @_;
            $truncation_is eq 'torn'
                && $count == grep( { $_->{end} <= $size } @$held )
                && ( $answer->{torn} ? !$is_boundary{$size} : $is_boundary{$size} || $size < $held->[0]{start} );
        };
        map { "$size: $_" } $judge->( substr( $original, 0, $size ), $may_be_short )
    } 0 .. length($original) - 1;
    is_deeply \@wrong, [], "$file cut at every offset";

    @wrong = map {
        my ( $offset, $flipped ) = ( $_, $original );
        my $mask = rand() < 0.5 ? 1 << rand 8 : 1 + int rand 255;
        vec( $flipped, $offset, 8 ) ^= $mask;
        map { "$offset ^ $mask: $_" } $judge->( $flipped, sub { 0 } );
    } 0 .. length($original) - 1;
    is_deeply \@wrong, [], "$file with a flipped byte at every offset: never taken for a torn end";
    spew( $path, $original );
    return;
}
