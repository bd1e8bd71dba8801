package MasterHA::Node::Log::Walker::Relay;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# A replica's relay logs. Two more options: near_end starts at the last boundary that can be found, and lenient
# walks on past holes, for callers that only ask how the logs end.

use parent 'MasterHA::Node::Log::Walker::Stream';

use MasterHA::Node::Log::Directory qw(neighbour);
use MasterHA::Node::Log::Event     qw(:all);
use MasterHA::Node::Log::Landmark  qw(nearest_relay_boundary);
use MasterHA::Node::Log::RelayFiles;

sub source ($self) {
    return "the relay logs $self->{logs}{dir}/$self->{logs}{stem}.*";
}

sub expects_previous_gtids ($self) {
    return $self->{has_mysql_gtids} || $self->{format}->always_has_gtid_events;
}

sub is_local ( $self, $event ) {
    my $is_local = $self->{files}->is_local( $self->{file}, $event );
    my $type     = $event->{type};
    $self->{closed_at} = $self->{offset}       if $is_local && ( $type == ROTATE_EVENT || $type == STOP_EVENT );
    $self->{rotated}   = $type == ROTATE_EVENT if $is_local;
    return $is_local;
}

sub start ($self) {
    my $from  = $self->{from};
    my $files = $self->{files} = MasterHA::Node::Log::RelayFiles->new( @$self{qw(logs on_read)} );
    my ( $index, $at_anchor ) = $files->locate( $self->{near_end} ? 'end' : $from );
    return if !defined $index;
    $self->{master_id} = $files->master_id;
    $self->_enter($index);

    my $head = $files->head($index);
    if ( !$at_anchor ) {
        $self->{name} = $files->name_before($index) if !$head->{rotate};
        $self->{coverage}->explain("nothing says which of the master's files ${\ $self->{file}->path } continues")
            if $head->{anchor} && !defined $files->name_in($index);
        return;
    }
    my $name = $files->name_in($index) // $self->{logs}{master_file};
    my $pos  = $from && $from->{file} eq $name ? $from->{pos} : undef;
    my $near = nearest_relay_boundary( $self->{file}, $head->{anchor}, $pos, $head->{format}->checksums );
    return $self->start_at( $near, $name, $head->{format} );
}

sub leave_file ($self) {
    my ( $file, $files, $index ) = @$self{qw(file files index)};
    my $is_torn   = $self->ends_inside_event( $self->possible_starts );
    my $is_closed = ( $self->{closed_at} // -1 ) == $file->size;
    my $next_name = neighbour( $files->entry($index)->{name}, 1 );
    my $next      = $files->entry( $index + 1 );

    my $is_missing = $next ? $next->{name} ne $next_name : $is_closed && $self->{rotated};
    $file->fault( $file->size, "the next relay log, $next_name, is missing" )
        if $is_missing && ( $self->{cursor} || !$next );
    if ( !$next ) {
        $self->{torn} = 1 if $is_torn || $self->{open};
        delete $self->{file};
        return;
    }

    # A replica that crashed asks for the rest again, and the Rotate that it then gets shows whether any is lost.
    $self->{break} = $self->{doubt} = $file->path . " is cut short at offset $self->{offset}"
        if !$is_closed && $self->{cursor};
    $self->{name} = undef if !$is_closed || $is_missing;
    return $self->_enter( $index + 1 );
}

sub _enter ( $self, $index ) {
    $self->enter_file( $self->open_file( $self->{files}->entry($index)->{path} ) );
    @$self{qw(index closed_at)} = ( $index, undef );
    $self->{has_mysql_gtids} ||= $self->{files}->head($index)->{has_mysql_gtids};
    return;
}

1;
