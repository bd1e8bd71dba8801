package MasterHA::Node::Command::LogText;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# A log as mysqlbinlog prints it, and the filter that lets several such texts be replayed as one.

use Exporter 'import';

our @EXPORT_OK = qw(write_text filter_text);

my $STATEMENT_END = qr{(?:/[*]![*]/;|\ADELIMITER \S+)\r?\n?\z};

# Takes the command's options, with the log's flavor.
sub write_text ( $options, $log, $sink ) {
    require MasterHA::Node::Replay::Clients;
    my $clients   = MasterHA::Node::Replay::Clients->new($options);
    my @arguments = (
        $options->{disable_log_bin} ? '--disable-log-bin' : (),
        $clients->supported( mysqlbinlog => '--skip-gtid-strict-mode' ), q{-}
    );
    pipe my $text, my $output or die "cannot make a pipe: $!\n";
    my $program = $clients->start( mysqlbinlog => \@arguments, stdin => $log, stdout => $output );
    close $output or die "cannot close a pipe: $!\n";
    if ( $options->{skip_filter} ) {
        while ( my $line = readline $text ) { $sink->($line) }
    }
    else { filter_text( $text, $sink ) }
    $program->listen until $program->has_ended;
    die $program->complaint, "\n" if $program->failed;
    return;
}

# mysqlbinlog puts a ROLLBACK at both ends of its text, which would undo a transaction that spans two texts. Lines
# inside a statement are the user's, whatever they look like.
sub filter_text ( $input, $sink ) {
    my ( $in_statement, $at_start_event, $description );
    while ( defined( my $line = readline $input ) ) {
        if ( !$in_statement && $line =~ /\A#/ ) {
            $at_start_event = $line =~ /\sStart: binlog v/ if $line =~ /\A#\d{6} +\d+:\d\d:\d\d server id/a;
            $sink->($line);
            next;
        }
        if ( !$in_statement ) {
            if (   $line =~ m{\AROLLBACK /[*] added by mysqlbinlog [*]/}
                || $at_start_event && $line =~ m{\AROLLBACK ?/[*]![*]/;} )
            {
                $sink->("# A rollback that mysqlbinlog added was here.\n");
                next;
            }
            if ( $at_start_event && $line =~ /\ABINLOG '/ ) {
                $description = _rest_of_statement( $input, $line );
                $sink->("# The format description was here.\n");
                next;
            }

            # The server takes no row events without a description.
            if ( $description && $line =~ /\A(?:BINLOG '|SET \@binlog_fragment_0 ?=)/ ) {
                $sink->($description);
                undef $description;
            }
        }
        $in_statement = $line !~ $STATEMENT_END && ( $in_statement || $line !~ m{\A(?:/[*].*[*]/;)?\s*\z} );
        $sink->($line);
    }
    return;
}

sub _rest_of_statement ( $input, $line ) {
    my $statement = $line;
    until ( $line =~ $STATEMENT_END ) { $statement .= $line = readline($input) // last }
    return $statement;
}

1;
