package MasterHA::Node::Command::SaveBinaryLogs;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use List::Util              qw(first);
use MasterHA::Node::Command qw(run_command usage_error);
use MasterHA::Node::Command::LogTools
    qw(check_writable relay_log_in_info require_options run_subcommand shared_options write_log);
use MasterHA::Node::Log::Directory qw(binlog_files indexed_numbers);
use MasterHA::Node::Log::Event     qw(FIRST_OFFSET);
use MasterHA::Node::Log::Excerpt;
use MasterHA::Node::Log::File;
use MasterHA::Node::Log::Head qw(read_head);
use MasterHA::Node::Log::Piece;
use MasterHA::Node::Log::Requests;
use MasterHA::Node::Log::Splice;
use MasterHA::Node::Position qw(position_text);

use constant { NOTHING_TO_SAVE => 10, DEFAULT_DIR => '/var/lib/mysql' };

my @OPTIONS = (
    shared_options(),
    qw(start_file=s binlog_prefix=s start_pos=i output_file=s binlog_dir=s oldest_version=s skip_filter=i)
);

sub run ( $class, @arguments ) {
    my $main = sub ($options) { run_subcommand( $options, test => \&_test, save => \&_save ) };
    return run_command( { name => 'save_binary_logs', options => \@OPTIONS, main => $main }, @arguments );
}

sub _test ($options) {
    usage_error('missing --start_file or --binlog_prefix') if !grep { length } @$options{qw(start_file binlog_prefix)};
    my $found =
        MasterHA::Node::Log::Requests::check_logs( { logs => _logs($options), file => $options->{start_file} } );
    check_writable( $options->{output_file} );
    say "Binlog found at $found->{dir}, up to $found->{newest}";
    return 0;
}

sub _save ($options) {
    require_options( $options, 'start_file' );
    my ( $logs, $from ) = ( _logs($options), { file => $options->{start_file}, pos => $options->{start_pos} } );
    my @files = binlog_files( $logs, $from->{file} );
    my $start = first { $_->{name} eq $from->{file} } @files;
    my $file  = $start && MasterHA::Node::Log::File->new( $start->{path} );

    # The command runs on binlog servers too. Only a master keeps an index beside its logs.
    $logs->{copy} = !( () = indexed_numbers( $files[0] ) );

    my $write = $file && $file->format && $file->format->is_relay_log
        ? sub ($sink) {
        _copy_relay_logs( $file, $from->{pos}, [ grep { $_->{number} >= $start->{number} } @files ], $sink );
        }
        : sub ($sink) { _copy_binlogs( $logs, $from, $sink ) };
    if ( !write_log( $options, $options->{output_file}, $write ) ) {
        say 'Nothing to save: no event follows ', position_text($from);
        return NOTHING_TO_SAVE;
    }
    say 'Saved the events from ', position_text($from), " to the end of $files[-1]{name} in $options->{output_file}";
    return 0;
}

sub _logs ($options) {
    require_options( $options, qw(start_pos output_file), $options->{handle_raw_binlog} ? () : 'oldest_version' );
    usage_error('--start_pos cannot be negative') if $options->{start_pos} < 0;
    my @dirs = grep { length } split /\s*,\s*/, $options->{binlog_dir} // DEFAULT_DIR;
    unshift @dirs, ( relay_log_in_info( $options, $dirs[0] ) )[0] if length $options->{relay_log_info};
    say {*STDERR} "Looking in @dirs"                              if $options->{debug};

    return { kind => 'binlog', dirs => \@dirs, stem => $options->{binlog_prefix} };
}

sub _copy_binlogs ( $logs, $from, $sink ) {
    my $excerpt = MasterHA::Node::Log::Excerpt->new( logs => $logs, from => $from );
    my $piece   = MasterHA::Node::Log::Piece->copy( $excerpt, $sink );
    die $excerpt->problem, "\n" if $excerpt->problem;
    say 'Left out a transaction that the master had only begun to write' if $excerpt->torn;
    return $piece->{transactions} && $excerpt->format;
}

# Here the position is an offset in the relay log, and an unfinished transaction is kept for the next file to finish.
sub _copy_relay_logs ( $first, $offset, $entries, $sink ) {
    my $own_id = $first->format->server_id;
    my $head   = read_head( $first, sub ($event) { $event->{format} && $event->{server_id} == $own_id } );
    my $splice = MasterHA::Node::Log::Splice->new( sink => $sink, keep_parts => 1 );
    $first->fault( $offset, 'this lies beyond the end of the file' ) if $offset > $first->size;
    $splice->add( $first, $offset > FIRST_OFFSET ? ( $offset, _format_at( $first, $head, $offset ) ) : () );
    for my $index ( 1 .. $#$entries ) {
        my ( $previous, $entry ) = @$entries[ $index - 1, $index ];
        die "the relay log after $previous->{path} is missing\n" if $entry->{number} != $previous->{number} + 1;
        $splice->add( MasterHA::Node::Log::File->new( $entry->{path} ) );
    }
    $splice->finish;
    return $splice->transactions && $splice->format;
}

# The master's description follows the replica's own, among the first few events.
sub _format_at ( $file, $head, $offset ) {
    return $head->{format} if $head->{anchor} && $head->{anchor}{offset} <= $offset;
    my ( $at, $format ) = ( FIRST_OFFSET, $file->format );
    while ( $at < $offset ) {
        my $event = $file->event_at( $at, $format->checksums ) // last;
        ( $at, $format ) = ( $at + $event->{length}, $event->{format} // $format );
    }
    return $format;
}

1;
