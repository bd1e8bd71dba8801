package MasterHA::Node::Log::Requests;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# What the manager can ask about a host's binlogs and relay logs.

use List::Util            qw(first max);
use MasterHA::Node::Clock qw(now);
use MasterHA::Node::Log::Difference;
use MasterHA::Node::Log::Directory qw(binlog_files pin_logs relay_files unpin_logs);
use MasterHA::Node::Log::Event     qw(:all);
use MasterHA::Node::Log::File;
use MasterHA::Node::Log::GtidEvent qw(gtid_text);
use MasterHA::Node::Log::History   qw(contradiction marks_of);
use MasterHA::Node::Log::Measure   qw(bytes_between);
use MasterHA::Node::Log::OwnWrites;
use MasterHA::Node::Log::Piece;
use MasterHA::Node::Log::RelayEnd;
use MasterHA::Node::Log::RelayFiles;
use MasterHA::Node::Log::Summary qw(summarize summary_text);
use MasterHA::Node::Log::Walk    qw(walk);
use MasterHA::Node::Position     qw(position_text);
use MasterHA::Node::Process      qw(boot_time);

use constant { PROGRESS_INTERVAL => 0.5, XID_LENGTH => HEADER_LENGTH + 8 + CRC_LENGTH };

sub check_logs ( $request, $channel = undef ) {
    my ( $logs, $name ) = @$request{qw(logs file)};
    my $kind = $logs->{kind} // q{};
    my @files =
          $kind eq 'binlog' ? binlog_files( $logs, $name )
        : $kind eq 'relay'  ? relay_files($logs)
        :                     die "'$kind' logs cannot be checked: use binlog or relay\n";
    return { is_encrypted => 1, error => "$files[-1]{path} is encrypted, so only its own server can read it" }
        if $request->{may_be_encrypted} && MasterHA::Node::Log::File->is_encrypted( $files[-1]{path} );
    if ( defined $name ) {
        my $named = first { $_->{name} eq $name } @files
            or die "$files[0]{dir}/$name is missing: the logs there are $files[0]{name} to $files[-1]{name}\n";
        MasterHA::Node::Log::File->new( $named->{path} );
    }

    # The server may be creating the newest file at this moment, or have crashed while it did.
    my $newest = MasterHA::Node::Log::File->new( $files[-1]{path} );
    my $format = $newest->format // ( @files > 1 ? MasterHA::Node::Log::File->new( $files[-2]{path} )->format : undef )
        // $newest->fault( $newest->size, 'truncated: the file ends inside its header' );
    return {
        dir               => $files[-1]{dir},
        newest            => $files[-1]{name},
        newest_mark       => _mark_of($newest),
        oldest            => $files[0]{name},
        oldest_written    => _written_at( $files[0]{path} ),
        closed            => $newest->format && !$format->in_use ? 1 : 0,
        checksums         => $format->checksums                  ? 1 : 0,
        written_this_boot => _written_this_boot( $newest->path ),
    };
}

sub measure ( $request, $channel = undef ) {
    return { bytes => bytes_between( @$request{qw(logs from to)} ) };
}

sub received ( $request, $channel = undef ) {
    my ( $logs, $read ) = @$request{qw(logs read)};
    return { position => $read, torn => undef } if _ends_in_commit( $logs, $read );
    my $end =
        MasterHA::Node::Log::RelayEnd::of_last_life( { master_file => $read->{file}, %$logs }, _reporter($channel) );
    die $end->{problem}, "\n" if $end->{problem};
    return { position => $end->{torn} ? $end->{position} // $request->{executed} : $read, torn => $end->{torn} };
}

sub relay_ends ( $request, $channel = undef ) {
    return { ends => [ MasterHA::Node::Log::RelayEnd::of_each_life( $request->{logs}, _reporter($channel) ) ] };
}

sub relay_start ( $request, $channel = undef ) {
    return { position => MasterHA::Node::Log::RelayFiles->new( $request->{logs} )->first_position };
}

# Takes the marks of several replicas, by any key.
sub compare_history ( $request, $channel = undef ) {
    my ( $logs, $marks, %answer ) = @$request{qw(logs marks)};
    for my $key ( keys %$marks ) {
        my ( $current, $earlier ) = @{ $marks->{$key} }{qw(current earlier)};
        my $why = contradiction( $logs, @$current );
        $answer{$key} =
            { current => $why, earlier => @$earlier ? contradiction( $logs, @$current, @$earlier ) : undef };
    }
    return \%answer;
}

sub locate ( $request, $channel = undef ) {
    my ( $position, $problem ) =
        MasterHA::Node::Log::Difference->new( $request->{gtids} )->first_position( $request->{logs} );
    die "$problem\n" if $problem;
    return { position => $position };
}

sub pin ( $request, $channel = undef ) {
    my ( $logs, $tag ) = @$request{qw(logs tag)};
    my %answer = eval { pin_logs( $logs, $tag ); 1 } ? ( pinned => 1 ) : ( pinned => 0, why => $@ =~ s/\n\z//r );
    $answer{marks} = eval { marks_of( { %$logs, pin => $answer{pinned} ? $tag : undef } ) } if $request->{with_marks};
    return \%answer;
}

sub unpin ( $request, $channel = undef ) {
    unpin_logs( @$request{qw(logs tag)} );
    return {};
}

# With most_bytes it may end early, on a transaction's end. A cut of the rest that follows at once goes on from there.
sub cut ( $request, $channel ) {
    die "a cut needs a position to start from\n" if !$request->{from};
    my $paused = $request->{most_bytes} && $channel->kept->{ _range_text($request) };
    my $walker =
          $paused
        ? $paused->go_on( $request->{most_bytes} )
        : walk( %$request{qw(logs from to most_bytes)}, in_runs => 1, on_read => _reporter($channel) );
    my $piece = MasterHA::Node::Log::Piece->copy( $walker, sub ($bytes) { $channel->send_data($bytes) } );
    $channel->keep( _range_text( { %$request, from => $walker->end } ) => $walker ) if $walker->is_paused;
    return {
        %$piece,
        from    => $walker->from,
        end     => $walker->end // $walker->from,
        gaps    => $walker->gaps,
        torn    => $walker->torn,
        problem => $walker->problem,
    };
}

sub list_transactions ( $request, $channel ) {
    my ( $logs, $from ) = @$request{qw(logs from)};
    my $difference = MasterHA::Node::Log::Difference->new( $request->{without} // q{} );
    my ( $problem, @list );
    if ( !$from && $logs->{kind} eq 'binlog' && defined $request->{without} ) {
        eval { ( $from, $problem ) = $difference->first_position($logs); 1 } or $problem = $@ =~ s/\n\z//r;
    }
    my $own = $request->{written_by} && MasterHA::Node::Log::OwnWrites->new( $request->{written_by} );
    $from //= $own->first_position($logs) if $own;
    my $walker =
        walk( logs => $logs, from => $from, to => $request->{to}, inside => ['to'], on_read => _reporter($channel) );
    my $piece = MasterHA::Node::Log::Piece->copy(
        $walker,
        sub ($bytes) { $channel->send_data($bytes) },
        sub ($transaction) {
            return !!0 if !$difference->lacks( $transaction->{gtids}[0] ) || $own && !$own->includes($transaction);
            push @list, _list_entry($transaction) if @list < ( $request->{limit} // 0 );
            return !!1;
        }
    );
    return { %$piece{qw(transactions bytes md5 gtids)}, problem => $walker->problem // $problem, list => \@list };
}

sub _range_text ($range) {
    my $logs = $range->{logs};
    return join "\0", ( map { $_ ? position_text($_) : q{} } @$range{qw(from to)} ),
        map { ( $_, ref $logs->{$_} ? @{ $logs->{$_} } : $logs->{$_} // q{} ) } sort keys %$logs;
}

sub _list_entry ($transaction) {
    my ( $summary, $gtid ) = ( summarize($transaction), $transaction->{gtids}[0] );
    return {
        %$summary{qw(time server_id)},
        position => { file => $transaction->{file}, pos => $transaction->{start} },
        gtid     => $gtid && gtid_text($gtid),
        summary  => summary_text($summary),
    };
}

# Tells a log from an earlier one of the same name.
sub _mark_of ($file) {
    return $file->format && join '-', ( stat $file->path )[1] // 0, $file->format->written;
}

# Undef if it cannot be read: it may be purged at this moment, and no failover needs it.
sub _written_at ($path) {
    my $format = eval { MasterHA::Node::Log::File->new($path)->format };
    return $format && $format->written;
}

sub _written_this_boot ($path) {
    my $boot_time = boot_time() // return 0;
    return ( ( stat $path )[9] // 0 ) > $boot_time ? 1 : 0;
}

sub _ends_in_commit ( $logs, $read ) {
    my $file  = MasterHA::Node::Log::File->new( ( relay_files($logs) )[-1]{path} );
    my $bytes = $file->bytes( max( 0, $file->size - XID_LENGTH ), XID_LENGTH );
    return !!0 if length $bytes < XID_LENGTH || !has_valid_crc($bytes);
    my $header = parse_header($bytes);
    return $header->{type} == XID_EVENT && $header->{end_log_pos} == ( $read->{pos} & POSITION_MASK );
}

sub _reporter ($channel) {
    my $next = now() + PROGRESS_INTERVAL;
    return $channel && sub () {
        return if now() < $next;
        $next = now() + PROGRESS_INTERVAL;
        $channel->progress( { reading_logs => 1 } );
    };
}

1;
