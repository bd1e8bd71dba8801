package MasterHA::Node::Log::Summary;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# What a transaction touches, for people and for decisions. It never includes values.

use Compress::Raw::Zlib ();
use Exporter 'import';
use List::Util                 qw(min);
use MasterHA::Node::Log::Event qw(:all);
use MasterHA::Node::Log::Events;
use MasterHA::Node::Log::Transaction qw(statement_of);

our @EXPORT_OK = qw(summarize summary_text);

use constant { ENOUGH_BYTES => 1 << 13, MOST_NAMED => 5, TABLE_NAMES => HEADER_LENGTH + 8 };

my %IS_STATEMENT   = map { $_ => 1 } QUERY_EVENT, COMPRESSED_QUERY_EVENT, EXECUTE_LOAD_QUERY_EVENT;
my %IS_ROWS        = map { $_ => 1 } ROWS_EVENTS;
my $WRITES_NOTHING = qr/\A(?:(?:BEGIN|COMMIT|ROLLBACK)\z|XA (?:START|END) |SAVEPOINT |ROLLBACK TO )/;

# { time, server_id, tables => [ [ db, table ]... ], statements => N, words => [ of the first few ], compressed, has_rows }
sub summarize ($transaction) {
    my ( %summary, %seen ) = ( tables => [], statements => 0, words => [] );
    my $events = MasterHA::Node::Log::Events->new($transaction);
    while ( my $event = $events->next_event ) {
        my $type = $event->{type};
        $summary{compressed} = 1 if $type == TRANSACTION_PAYLOAD_EVENT;
        $summary{has_rows}   = 1 if $IS_ROWS{$type};
        next if exists $summary{time} && $type != TABLE_MAP_EVENT && !$IS_STATEMENT{$type};
        $event->{bytes}              = $event->{log}->bytes( $event->{offset}, min( $event->{length}, ENOUGH_BYTES ) );
        @summary{qw(time server_id)} = unpack 'V x V', $event->{bytes} if !exists $summary{time};
        if ( $type == TABLE_MAP_EVENT ) {
            my @table = _table_of($event);
            push @{ $summary{tables} }, \@table if !$seen{ join "\0", @table }++;
        }
        elsif ( $IS_STATEMENT{$type} ) {
            my $statement = statement_of( $event, $transaction->{format} );
            $statement = _inflate($statement) if $type == COMPRESSED_QUERY_EVENT;
            next if $statement =~ $WRITES_NOTHING;
            push @{ $summary{words} }, _first_words($statement) if $summary{statements}++ < MOST_NAMED;
        }
    }
    return \%summary;
}

sub summary_text ($summary) {
    my @parts = ( @{ $summary->{words} }, map { join '.', @$_ } @{ $summary->{tables} } );
    return $summary->{compressed} ? 'a compressed transaction' : 'an empty transaction' if !@parts;
    splice @parts, MOST_NAMED, @parts, '...' if @parts > MOST_NAMED;
    return join ', ', @parts;
}

# The database and the name, each with its length before it and a zero byte after it.
sub _table_of ($event) {
    my $bytes = $event->{bytes};
    my $name  = TABLE_NAMES + 2 + vec $bytes, TABLE_NAMES, 8;
    $event->{log}->fault( $event->{offset}, 'corrupt Table_map event' )
        if $name + vec( $bytes, $name, 8 ) >= length $bytes;
    return unpack 'C/a x C/a', substr $bytes, TABLE_NAMES;
}

# Up to three words or names; a quote, digit or bracket could start a value.
sub _first_words ($statement) {
    $statement =~ s{\A(?:\s+|/[*].*?[*]/|(?:--\s|\#)[^\n]*\n)+}{}sa;
    my $word = qr/(?:[A-Za-z_][\w\$]*+|`[^`\n]++`|[.])++(?!['"])/a;
    return $statement =~ /\A($word(?:\s+$word){0,2})/a ? $1 =~ s/\s+/ /gar : 'a statement';
}

# MariaDB puts a byte that counts the bytes of the length, and the length, before the zlib stream.
sub _inflate ($packed) {
    substr $packed, 0, 1 + ( 7 & ord $packed ), q{};
    my $inflater = Compress::Raw::Zlib::Inflate->new( -LimitOutput => 1, -Bufsize => ENOUGH_BYTES );
    $inflater->inflate( $packed, my $statement );
    return $statement // q{};
}

1;
