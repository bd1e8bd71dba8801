package MasterHA::Node::Gtid::MySQL;
use v5.26;
use warnings;
use experimental 'signatures';

# A MySQL GTID set: sorted, disjoint [first, last] intervals for each origin ("uuid" or "uuid:tag").

sub parse ( $class, $text ) {
    my $self = bless {}, $class;
    for my $part ( grep { length } split /,/, lc $text =~ s/\s+//gr ) {
        my ( $uuid, @fields ) = split /:/, $part;
        die "'$part' is not a MySQL GTID set\n" if $uuid !~ /\A[0-9a-f-]{36}\z/ || !@fields;
        my $origin = $uuid;
        for my $field (@fields) {
            if    ( $field =~ /\A(\d+)(?:-(\d+))?\z/a ) { $self->_insert( $origin, $1, $2 // $1 ) }
            elsif ( $field =~ /\A[a-z_]\w*\z/a )        { $origin = "$uuid:$field" }
            else                                        { die "'$part' is not a MySQL GTID set\n" }
        }
    }
    return $self;
}

sub add ( $self, $origin, $number ) {
    my $newest = $self->{$origin} && $self->{$origin}[-1];
    if ( $newest && $newest->[1] + 1 == $number ) { $newest->[1] = $number }
    else                                          { $self->_insert( $origin, $number, $number ) }
    return $self;
}

sub has ( $self, $origin, $number ) {
    return !!grep { $_->[0] <= $number && $number <= $_->[1] } @{ $self->{$origin} // [] };
}

sub origins ($self) {
    return keys %$self;
}

sub only ( $self, @origins ) {
    return bless {
        map {
            $_ => [ map { [@$_] } @{ $self->{$_} } ]
        } grep { $self->{$_} } @origins
        },
        ref $self;
}

sub is_empty ($self) {
    return !%$self;
}

sub contains ( $self, $other ) {
    return $other->minus($self)->is_empty;
}

sub union ( $self, $other ) {
    my $union = bless {}, ref $self;
    for my $gtids ( $self, $other ) {
        for my $origin ( keys %$gtids ) { $union->_insert( $origin, @$_ ) for @{ $gtids->{$origin} } }
    }
    return $union;
}

sub minus ( $self, $other ) {
    my $rest = bless {}, ref $self;
    for my $origin ( keys %$self ) {
        my @kept = map { _uncovered( @$_, $other->{$origin} // [] ) } @{ $self->{$origin} };
        $rest->{$origin} = \@kept if @kept;
    }
    return $rest;
}

sub text ($self) {
    return join ',', map {
        join ':', $_,
            map { $_->[0] == $_->[1] ? $_->[0] : "$_->[0]-$_->[1]" }
            @{ $self->{$_} }
    } sort keys %$self;
}

sub _uncovered ( $from, $to, $covers ) {
    my @parts;
    for my $cover ( grep { $_->[1] >= $from && $_->[0] <= $to } @$covers ) {
        push @parts, [ $from, $cover->[0] - 1 ] if $cover->[0] > $from;
        $from = $cover->[1] + 1;
    }
    return @parts, $from <= $to ? [ $from, $to ] : ();
}

sub _insert ( $self, $origin, $from, $to ) {
    my ( @before, @after );
    for my $interval ( @{ $self->{$origin} // [] } ) {
        if    ( $interval->[1] + 1 < $from ) { push @before, $interval }
        elsif ( $interval->[0] > $to + 1 )   { push @after,  $interval }
        else {
            $from = $interval->[0] if $interval->[0] < $from;
            $to   = $interval->[1] if $interval->[1] > $to;
        }
    }
    $self->{$origin} = [ @before, [ 0 + $from, 0 + $to ], @after ];
    return;
}

1;
